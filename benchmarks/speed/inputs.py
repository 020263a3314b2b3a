"""Recordings of a given length and format, made from the speech that was given, or else from simulated speech."""

from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from voicetrend_models.audio import SAMPLE_RATE
from voicetrend_models.audio.decoding import decode_all
from voicetrend_models.audio.encoding import encode
from voicetrend_models.simulation.voices import Speaker

_DISTINCT_S = 600
FORMATS = {
    "AAC": {"container": "ipod", "codec": "aac", "bit_rate": 16_000},  # As the RADAR app records.
    "44.1 kHz AAC": {"container": "ipod", "codec": "aac", "bit_rate": 64_000, "rate": 44_100},
    "44.1 kHz WAV": {"container": "wav", "codec": "pcm_s16le", "rate": 44_100},
}


class Inputs:
    def __init__(self, paths):
        rng = np.random.default_rng(2028)
        self._speech = [decode_all(Path(path).read_bytes()) for path in rng.permutation(paths)] or [
            Speaker.random(rng).speak(rng.integers(24), rng, sentences=8)[0] for _ in range(30)
        ]
        self._distinct = cache(self._encoded)

    def files(self, count, seconds=20, form="AAC"):
        return list(islice(cycle(self._distinct(seconds, form)), count))

    def _encoded(self, seconds, form):
        sources = self._speech[: max(_DISTINCT_S // max(seconds, 20), 1)]
        return [encode(np.resize(each, seconds * SAMPLE_RATE), **FORMATS[form]) for each in sources]

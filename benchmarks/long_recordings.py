"""Time and memory of `voicetrend score` on long interviews.

python -m benchmarks.long_recordings
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measuring import gigabytes, measured, print_row, quick_bundle
from voicetrend_models.audio import SAMPLE_RATE
from voicetrend_models.audio.encoding import encode
from voicetrend_models.simulation.voices import Speaker


def main():
    speech = Speaker("john").speak(8, np.random.default_rng(0), sentences=24)[0]
    print_row("Minutes", "Outcome", "Seconds", "Peak memory", header=True)
    with TemporaryDirectory() as scratch:
        bundle, path = quick_bundle(Path(scratch), "whisper-probe"), Path(scratch) / "interview.flac"
        for minutes in (0.25, 15, 30, 60, 120):
            path.write_bytes(encode(np.resize(speech, round(minutes * 60 * SAMPLE_RATE)), "flac", "flac"))
            found, seconds, peak = measured("score", path, "--model", bundle, "--simulated")
            print_row(minutes, found["reason"] or "Scored", f"{seconds:.1f}", gigabytes(peak))


if __name__ == "__main__":
    main()

"""A plug-in model that scores by the share of silence, and fails on cue."""

import os
from pathlib import Path

import numpy as np
import torch

DEADLY_S = 30


def load(device):
    room = Path(os.environ["FAULTS_DEVICE_ROOM"])

    def predict(waveforms):
        if any(len(each) > DEADLY_S * 16_000 for each in waveforms):
            os._exit(9)
        if len(waveforms) > int(room.read_text() or 0):
            room.with_suffix(".overflowed").touch()
            raise torch.OutOfMemoryError
        return [float(min(2 * np.mean(np.abs(each) < 0.004), 1)) for each in waveforms]

    return predict

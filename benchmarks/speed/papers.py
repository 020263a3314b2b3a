"""Each paper's way from audio bytes to a score: librosa, Praat or openSMILE, then one recording at a time in float32.

The networks are the product's own, and a recording's windows go through as one batch. All decode with PyAV. None
checks or measures a recording, as the product also does. COVAREP needs MATLAB, so librosa and Praat stand in.
"""

from functools import cache

import librosa
import numpy as np
import opensmile
import parselmouth
import scipy.stats
import torch
from parselmouth.praat import call
from safetensors.torch import load

from voicetrend_models.audio import SAMPLE_RATE
from voicetrend_models.audio.decoding import decode_all
from voicetrend_models.inference.model import as_module
from voicetrend_models.inference.reading import build_network
from voicetrend_models.networks.parallel_cnn import CHUNKS
from voicetrend_models.recipes import Recipe
from voicetrend_models.windows import padded, window_starts
from voicetrend_shared.bundle_files import Bundle

_FRAMES = {"n_fft": 512, "win_length": 400, "hop_length": 160}
_WHISPER_SAMPLES = 30 * SAMPLE_RATE


@cache
def _smile(level):
    return opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02, opensmile.FeatureLevel[level])


def egemaps(samples):
    return _smile("Functionals")(samples, SAMPLE_RATE)[0].T


def _egemaps_frames(samples):
    rows = torch.from_numpy(_smile("LowLevelDescriptors")(samples, SAMPLE_RATE)[0][:23])
    return torch.nn.functional.avg_pool1d(rows, 60, 10, 30).T


def _log_mel(samples, **options):
    return librosa.power_to_db(librosa.feature.melspectrogram(y=samples, sr=SAMPLE_RATE, **options)).T


def _spectrogram(samples):
    spoken = np.concatenate([samples[start:stop] for start, stop in librosa.effects.split(samples, top_db=40)])
    return librosa.amplitude_to_db(np.abs(librosa.stft(spoken, n_fft=1024, hop_length=512))).T


def _descriptors(samples, cepstra):
    """(frames, columns), whose first column is the pitch."""
    sound, spectrum = parselmouth.Sound(samples, SAMPLE_RATE), np.abs(librosa.stft(samples, **_FRAMES))
    given = {"S": spectrum, "sr": SAMPLE_RATE}
    mel = librosa.power_to_db(librosa.feature.melspectrogram(S=spectrum**2, sr=SAMPLE_RATE, n_mels=40))
    columns = [
        sound.to_pitch(0.01).selected_array["frequency"],
        sound.to_harmonicity_ac(0.01).values[0],
        librosa.onset.onset_strength(S=mel),
        *librosa.feature.spectral_centroid(**given),
        *librosa.feature.spectral_bandwidth(**given),
        librosa.feature.spectral_contrast(**given).mean(axis=0),
        *librosa.feature.spectral_flatness(S=spectrum),
        *librosa.feature.spectral_rolloff(**given),
        *librosa.feature.mfcc(S=mel, n_mfcc=cepstra),
    ]
    return np.stack([column[: min(map(len, columns))] for column in columns], axis=1)


def _graph_frames(samples):
    rows = _descriptors(samples, 25)
    return np.c_[rows, librosa.feature.delta(rows[:, 1:], axis=0)][rows[:, 0] > 0]


def _canary(samples):
    rows, sound, limits = _descriptors(samples, 19), parselmouth.Sound(samples, SAMPLE_RATE), (0, 0, 1e-4, 0.02, 1.3)
    pulses = call(sound, "To PointProcess (periodic, cc)", 75, 600)
    jitters = [call(pulses, f"Get jitter ({n})", *limits) for n in ("local", "local, absolute", "rap", "ppq5", "ddp")]
    shimmers = [
        call([sound, pulses], f"Get shimmer ({name})", *limits, 1.6)
        for name in ("local", "local_dB", "apq3", "apq5", "apq11", "dda")
    ]
    moments = [rows.mean(axis=0), rows.std(axis=0), scipy.stats.skew(rows), scipy.stats.kurtosis(rows)]
    ranks = np.percentile(rows, np.linspace(0, 100, 15), axis=0)
    return np.r_[np.ravel(moments), ranks.ravel(), jitters, shimmers, np.percentile(sound.to_intensity().values, 50)][
        None
    ]


@cache
def _whisper(name, device):
    from transformers import WhisperFeatureExtractor, WhisperModel

    return WhisperFeatureExtractor(), WhisperModel.from_pretrained(name, dtype=torch.float32).encoder.to(device).eval()


def _whisper_means(samples, name, device):
    """Whisper's own front end and forward pass, which pad to 30 s."""
    (extractor, encoder), rows = _whisper(name, device), []
    for start in range(0, len(samples), _WHISPER_SAMPLES):
        piece = samples[start : start + _WHISPER_SAMPLES]
        mel = extractor(piece, sampling_rate=SAMPLE_RATE, return_tensors="pt", device=device).input_features.to(device)
        layers = torch.cat(encoder(mel, output_hidden_states=True).hidden_states)[:, : len(piece) // 320 + 2]
        rows.append(torch.cat([layers.mean(dim=1), layers.std(dim=1)], dim=1).flatten())
    return torch.stack(rows)


FEATURES = {
    "radar-seq2seq": lambda samples: _log_mel(samples, n_mels=40, **_FRAMES),
    "mel-cnn-lstm": lambda samples: _log_mel(samples, n_mels=64, n_fft=512, win_length=320, hop_length=320),
    "egemaps-cnn": _egemaps_frames,
    "resnet18": _spectrogram,
    "canary-fusion": _canary,
    "opensmile-dnn": egemaps,
    "graph-cnn": _graph_frames,
}


def _chunk_by_chunk(network, windows):
    """Rodríguez puts each of a window's ten chunks through the convolutions."""
    hop = network.settings.hop
    chunks = windows.unfold(1, windows.shape[1] - (CHUNKS - 1) * hop, hop).flatten(0, 1).mT[:, None]
    embedded = torch.cat([branch(chunks).mean(dim=(2, 3)) for branch in network.branches], dim=1)
    return network.head(network.lstm(embedded.view(len(windows), CHUNKS, -1))[0][:, -1])


@cache
def _model(folder, device):
    torch.set_num_threads(1)
    bundle = Bundle.read(folder)
    recipe = Recipe.model_validate((spec := bundle.info.model).recipe)
    (part,) = recipe.parts
    plain = [[build_network(part, spec.coverage, spec.outputs)] for _ in spec.members]
    as_module(plain).load_state_dict(load(bundle.weights))
    return recipe, plain[0][0].to(device).eval()


@torch.inference_mode()
def score(folder, device, data):
    (recipe, network), samples = _model(folder, device), decode_all(data)
    name = recipe.name
    if name == "whisper-probe":
        rows = _whisper_means(samples, recipe.parts[0].features.encoder, device)
    else:
        rows = torch.as_tensor(FEATURES[name](samples), dtype=torch.float32, device=device)
    rows = torch.nn.functional.pad(rows, (0, network.shape.columns - rows.shape[1]))
    size = network.shape.rows
    windows, mask = padded([rows[n : n + size] for n in window_starts(len(rows), size, network.settings.hop)], size)
    logits = _chunk_by_chunk(network, windows) if name == "mel-cnn-lstm" else network(windows, mask)
    return float(logits[:, 0].sigmoid().mean())

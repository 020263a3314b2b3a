"""Rodríguez's three parallel strided convolutions, on mel bands or eGeMAPS, with or without an LSTM."""

import torch
from torch import Tensor, nn

from voicetrend_models.networks.base import Architecture, Network, Shape, dense, masked_mean

EMBEDDING = 156
LSTM_HIDDEN = 64
CHUNKS = 10
_KERNELS = (3, 5, 7)
_CHANNELS = (8, 16, EMBEDDING // len(_KERNELS))
_STRIDE = 2 ** len(_CHANNELS)


def _branch(settings: Architecture, columns: int, kernel: int, *, planar: bool) -> nn.Sequential:
    """Over time and frequency if `planar`, else over time with the features as channels.

    Either way the last layer spans every frequency that is left, since where a pattern lies matters.
    """
    layers, inputs, height = nn.Sequential(), (1 if planar else columns), (columns if planar else 1)
    for depth, channels in enumerate(_CHANNELS if planar else _CHANNELS[-1:] * len(_CHANNELS), start=1):
        slides = planar and depth < len(_CHANNELS)
        size, padding = (kernel, kernel if slides else height), (kernel // 2, kernel // 2 if slides else 0)
        norm = nn.BatchNorm2d(channels) if settings.batch_norm else nn.Identity()
        layers.extend(
            [nn.Conv2d(inputs, channels, size, 2, padding), norm, nn.ReLU(inplace=True), nn.Dropout2d(settings.dropout)]
        )
        inputs, height = channels, -(-height // 2)
    return layers


class ParallelCnn(Network):
    """With an LSTM, the window is ten overlapping chunks, `hop` apart, which share one pass of the CNN."""

    numbers_on_a_cpu = 2**18

    def __init__(self, settings: Architecture, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.planar = settings.name.startswith("mel")
        self.branches = nn.ModuleList(_branch(settings, shape.columns, k, planar=self.planar) for k in _KERNELS)
        self.embed = nn.Sequential()
        if not self.planar:
            self.embed = dense(EMBEDDING, EMBEDDING, 2, settings.dropout, batch_norm=settings.batch_norm)
        self.lstm = nn.LSTM(EMBEDDING, LSTM_HIDDEN, batch_first=True) if settings.name.endswith("lstm") else None
        self.dropout = nn.Dropout(settings.dropout)
        self.head = nn.Linear(LSTM_HIDDEN if self.lstm else EMBEDDING, shape.outputs)

    def read(self, rows: Tensor, mask: Tensor) -> Tensor:
        image = rows[:, None] if self.planar else rows.mT[..., None]
        image = image.contiguous(memory_format=torch.channels_last)
        steps = torch.cat([branch(image)[..., 0] for branch in self.branches], dim=1).mT
        centres = torch.arange(steps.shape[1], device=rows.device) * _STRIDE
        if self.lstm is None:
            embedding = self.embed(masked_mean(steps, mask[:, centres]))
        else:
            size = rows.shape[1] - (CHUNKS - 1) * self.settings.hop
            starts = torch.arange(CHUNKS, device=rows.device)[:, None] * self.settings.hop
            inside = ((starts <= centres) & (centres < starts + size) & mask[:, None, centres]).to(steps.dtype)
            chunks = inside @ steps / inside.sum(dim=2, keepdim=True).clamp_min(1)
            # Chunks after the first to reach the end of a short recording hold nothing new.
            last = (-((size - mask.sum(dim=1)) // self.settings.hop)).clamp(0, CHUNKS - 1)
            real = last[:, None] * self.settings.hop >= starts.T
            sequence = torch.zeros_like(chunks)
            sequence[real] = self.embed(chunks[real]).to(chunks.dtype)
            embedding = self.dropout(self.lstm(sequence)[0][torch.arange(len(rows)), last])
        outputs: Tensor = self.head(embedding)
        return outputs

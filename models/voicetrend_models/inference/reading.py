"""A network over whole recordings or sessions: cut into windows, batched, and voted back up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from voicetrend_models.networks.base import Network, Shape
from voicetrend_models.networks.catalogue import NETWORKS
from voicetrend_models.recipes import Part
from voicetrend_models.windows import padded, window_starts
from voicetrend_shared.records.bundles import Coverage
from voicetrend_shared.voting.tally import pool

# (units, outputs). A unit is a recording, or a session where the recipe reads whole sessions.
# The total is a share of its scale's range, and every other output is a probability.
Outputs = NDArray[np.float64]

_NUMBERS_ON_A_GPU = 2**25


def build_network(part: Part, coverage: Coverage, outputs: Sequence[str]) -> Network:
    groups = Counter(column.rpartition(".")[0] for column in part.features.columns())
    shape = Shape(groups, rows=part.network.window or len(coverage.tasks), outputs=len(outputs))
    return NETWORKS[part.network.name](part.network, shape)


def session_rows(rows: Mapping[str, Tensor], tasks: Sequence[str]) -> Tensor:
    """One row for each of a model's `tasks`, all NaN for those that the session lacks."""
    if len(tasks) == 1:
        return torch.cat(list(rows.values())).nanmean(dim=0, keepdim=True)
    missing = torch.full_like(next(iter(rows.values())), torch.nan)
    return torch.cat([rows.get(task, missing) for task in tasks])


def run(network: Network, windows: Sequence[Tensor]) -> Tensor:
    rows, mask = padded(windows, network.shape.rows)
    if network.settings.window is None:
        mask = ~rows.isnan().all(dim=2)
    outputs: Tensor = network(rows.to(network.centre.device), mask.to(network.centre.device))
    return outputs


@torch.inference_mode()
def read(network: Network, units: Iterable[Tensor]) -> Outputs:
    """Soft-vote the windows of each unit."""
    size = network.shape.rows
    windows = (
        (number, unit[start : start + size])
        for number, unit in enumerate(units)
        for start in window_starts(len(unit), size, network.settings.hop)
    )
    numbers = network.numbers_on_a_cpu if network.centre.is_cpu else _NUMBERS_ON_A_GPU
    at_once = max(numbers // (size * network.shape.columns), 1)
    ballots: dict[int, list[list[float]]] = {}
    while batch := list(islice(windows, at_once)):
        outputs = run(network, [window for _, window in batch]).double().sigmoid()
        for (number, _), output in zip(batch, outputs.tolist(), strict=True):
            ballots.setdefault(number, []).append(output)
    return np.array([[pool(column) for column in zip(*each, strict=True)] for each in ballots.values()])

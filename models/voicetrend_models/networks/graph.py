"""The graph network: each descriptor is convolved with those that it is most correlated with."""

import torch
from torch import Tensor, nn

from voicetrend_models.networks.base import Architecture, Network, Shape, dense, masked_mean

NODES = 65
NEIGHBOURS = 9
GRAPH_LAYERS = 4
_CHANNELS = 8
_WIDTH = 128


class GraphCnn(Network):
    """Scores each frame alone, and averages over the window."""

    nodes: Tensor
    neighbourhoods: Tensor
    numbers_on_a_cpu = 2**14

    def __init__(self, settings: Architecture, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.register_buffer("nodes", torch.arange(NODES))
        self.register_buffer("neighbourhoods", torch.zeros(NODES, 1 + NEIGHBOURS, dtype=torch.long))
        self.graph = nn.ModuleList(
            nn.Linear((1 + NEIGHBOURS) * (_CHANNELS if depth else 1), _CHANNELS) for depth in range(GRAPH_LAYERS)
        )
        self.head = dense(NODES * _CHANNELS, _WIDTH, 3, settings.dropout).append(nn.Linear(_WIDTH, shape.outputs))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def fit_input(self, rows: Tensor) -> None:
        """Also picks the nodes and their neighbours. Of COVAREP's 74 columns, the nine flattest are left out."""
        super().fit_input(rows)
        self.nodes.copy_(self.spread.nan_to_num(posinf=0).topk(NODES).indices.sort().values)
        similarity = torch.corrcoef(self.scaled(rows)[:, self.nodes].T).abs().nan_to_num()
        self.neighbourhoods.copy_(similarity.fill_diagonal_(2).topk(1 + NEIGHBOURS).indices)

    def read(self, rows: Tensor, mask: Tensor) -> Tensor:
        hidden = rows[mask][:, self.nodes, None]
        for layer in self.graph:
            hidden = layer(hidden.index_select(1, self.neighbourhoods.flatten()).view(len(hidden), NODES, -1)).relu()
        frames = rows.new_zeros(*mask.shape, self.shape.outputs)
        frames[mask] = self.head(hidden.flatten(1)).to(frames.dtype)
        return masked_mean(frames, mask)

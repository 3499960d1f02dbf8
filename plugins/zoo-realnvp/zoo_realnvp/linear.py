"""Glow's two linear layers (Kingma and Dhariwal 2018), over channels or features."""

import torch
from torch import Tensor, nn

from zoo_core.devices import exact_products
from zoo_core.nn.bijections import Bijection, Mapped


def _positions(x: Tensor) -> Tensor:
    """N×C×positions, for images and vectors alike."""
    return x.reshape(*x.shape[:2], -1)


class ActNorm(Bijection):
    """A shift and scale for each channel, which start by standardising the data."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(channels))
        self.log_scale = nn.Parameter(torch.zeros(channels))

    def initialize(self, x: Tensor) -> None:
        deviation, mean = torch.std_mean(_positions(x), (0, 2), correction=0)
        self.mean.copy_(mean)
        self.log_scale.copy_(deviation.clamp(min=0.1).log())

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        y = (_positions(x) - self.mean[:, None]) / self.log_scale.exp()[:, None]
        return y.reshape(x.shape), -self.log_scale.sum() * y.shape[2]

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        x = _positions(y) * self.log_scale.exp()[:, None] + self.mean[:, None]
        return x.reshape(y.shape), self.log_scale.sum() * x.shape[2]


class InvertibleConv(Bijection):
    """A 1×1 convolution W = LU, so that log |det W| is a sum. It starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.off_diagonal = nn.Parameter(torch.zeros(channels, channels))
        self.log_diagonal = nn.Parameter(torch.zeros(channels))

    def _factors(self) -> tuple[Tensor, Tensor]:
        # Adam moves every entry at one pace, so a wide matrix's must each count for less.
        entries = self.off_diagonal / len(self.log_diagonal) ** 0.5
        lower = entries.tril(-1) + torch.ones_like(self.log_diagonal).diag()
        return lower, entries.triu(1) + self.log_diagonal.exp().diag()

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        lower, upper = self._factors()
        with exact_products(x.device):
            y = _positions(x).mT @ (lower @ upper).T
        return y.mT.reshape(x.shape), self.log_diagonal.sum() * y.shape[1]

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        lower, upper = self._factors()
        columns = y.transpose(0, 1).flatten(1)
        columns = torch.linalg.solve_triangular(lower, columns, upper=False)
        columns = torch.linalg.solve_triangular(upper, columns, upper=True)
        x = columns.reshape(y.transpose(0, 1).shape).transpose(0, 1)
        return x, -self.log_diagonal.sum() * y[0, 0].numel()

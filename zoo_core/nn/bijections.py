"""Invertible layers. `forward` goes from data towards noise, and `inverse` back."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from zoo_core.nn.backbones import module_list

Mapped = tuple[Tensor, Tensor]
"""The output, and the log-determinant of that direction for each example."""


class Bijection(nn.Module):
    def forward(self, x: Tensor, /, context: Tensor | None = None) -> Mapped:
        raise NotImplementedError

    def inverse(self, y: Tensor, /, context: Tensor | None = None) -> Mapped:
        raise NotImplementedError

    def initialize(self, x: Tensor) -> None:
        """Set weights from the data that reaches this layer."""


class Chain(Bijection):
    def __init__(self, layers: Iterable[Bijection]) -> None:
        super().__init__()
        self.layers = module_list(layers)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        total = x.new_zeros(len(x))
        for layer in self.layers:
            x, log_det = layer(x, context)
            total = total + log_det
        return x, total

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        total = y.new_zeros(len(y))
        for layer in reversed(self.layers):
            y, log_det = layer.inverse(y, context)
            total = total + log_det
        return y, total


class Flatten(Bijection):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        return x.flatten(1), x.new_zeros(())

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        return y.reshape(-1, *self.shape), y.new_zeros(())


class Permute(Bijection):
    """Reorders the features, or the channels of an image."""

    def __init__(self, order: Tensor) -> None:
        super().__init__()
        self.order = nn.Buffer(order)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        return x.index_select(1, self.order), x.new_zeros(())

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        return torch.empty_like(y).index_copy(1, self.order, y), y.new_zeros(())

"""Couplings (Dinh et al. 2017): transform one part of the input, given the other part."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from zoo_core.nn.backbones import Network
from zoo_core.nn.bijections import Bijection, Mapped
from zoo_core.nn.elementwise import Elementwise

# A conditioner sees nothing larger, so a rare extreme sample can't feed on itself to infinity.
LARGEST_INPUT = 1e3


class Coupling(nn.Module):
    """x ↦ T(x; network(given)), the one piece that all three models are made of."""

    def __init__(self, network: Network, transform: Elementwise) -> None:
        super().__init__()
        self.network, self.transform = network.zeroed(), transform

    def forward(
        self, x: Tensor, given: Tensor, context: Tensor | None, inverse: bool = False
    ) -> Mapped:
        if not given.shape[1]:  # One-dimensional data leaves the other half empty.
            given = given.new_zeros(len(given), 1)
        output = self.network(given.clamp(-LARGEST_INPUT, LARGEST_INPUT), context)
        direction = self.transform.inverse if inverse else self.transform.forward
        output, per_element = output.to(x.dtype), self.transform.per_element
        if output.ndim == 2 and output.T.is_contiguous():
            # A dense network left the batch as the inner axis. Following it saves every copy.
            y, log_slope = direction(x.T.reshape(1, -1), output.T.view(1, per_element, -1))
            return y.view(-1, len(x)).T, log_slope.view(-1, len(x)).sum(0)
        y, log_slope = direction(x.flatten(1), output.reshape(len(x), per_element, -1))
        return y.view(x.shape), log_slope.sum(1)


class Alternating(Bijection):
    """Couplings that take turns on the two halves of axis 1, the second half first.

    The halves stay apart, so no arithmetic is spent on entries that a mask would zero.
    """

    def __init__(self, size: int, couplings: Iterable[Coupling]) -> None:
        super().__init__()
        self.halves = [size // 2, size - size // 2]
        self.couplings = nn.ModuleList(couplings)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        return self._run(x, context, inverse=False)

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        return self._run(y, context, inverse=True)

    def _run(self, x: Tensor, context: Tensor | None, inverse: bool) -> Mapped:
        halves, total = list(x.split(self.halves, 1)), x.new_zeros(())
        turns = list(enumerate(self.couplings))
        for turn, coupling in reversed(turns) if inverse else turns:
            given = turn % 2 if self.halves[0] else 0
            halves[1 - given], log_det = coupling(
                halves[1 - given], halves[given], context, inverse
            )
            total = total + log_det
        return torch.cat(halves, 1), total

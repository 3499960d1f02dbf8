"""The layers that take an image down through its scales, to a flat latent."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo_core.nn.bijections import Bijection, Mapped
from zoo_realnvp.coupling import Coupling

# The pixels of each 2×2 block, with those on a diagonal together: halves make a checkerboard.
CORNERS = ((0, 0), (1, 1), (0, 1), (1, 0))


class Squeeze(Bijection):
    """C×H×W to 4C×H/2×W/2."""

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        corners = F.pixel_unshuffle(x, 2).unflatten(1, (-1, 4)).unbind(2)
        return torch.cat([corners[2 * row + column] for row, column in CORNERS], 1), x.new_zeros(())

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        corners = dict(zip(CORNERS, y.chunk(4, 1), strict=True))
        blocks = torch.stack([corners[corner] for corner in sorted(CORNERS)], 2)
        return F.pixel_shuffle(blocks.flatten(1, 2), 2), y.new_zeros(())


class FactorOut(Bijection):
    """The last `count` slices along `axis` are coupled to those before, and join the latent.

    The others go on through `rest`. Along the channels this is RealNVP's multi-scale step; along
    the rows or columns it leaves an even size for squeezing, so any image size works.
    """

    def __init__(
        self, shape: tuple[int, ...], axis: int, count: int, coupling: Coupling, rest: Bijection
    ) -> None:
        super().__init__()
        self.axis, self.count, self.kept = axis + 1, count, shape[axis] - count
        self.leaving = (*shape[:axis], count, *shape[axis + 1 :])
        self.coupling, self.rest = coupling, rest

    def _neighbours(self, kept: Tensor) -> Tensor:
        return kept.narrow(self.axis, self.kept - self.count, self.count)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        kept, leaving = x.split([self.kept, self.count], self.axis)
        leaving, log_det = self.coupling(leaving, self._neighbours(kept), context)
        z, rest = self.rest(kept, context)
        return torch.cat([leaving.flatten(1), z], 1), log_det + rest

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        size = math.prod(self.leaving)
        kept, rest = self.rest.inverse(y[:, size:], context)
        leaving = y[:, :size].reshape(-1, *self.leaving)
        leaving, log_det = self.coupling(leaving, self._neighbours(kept), context, inverse=True)
        return torch.cat([kept, leaving], self.axis), log_det + rest

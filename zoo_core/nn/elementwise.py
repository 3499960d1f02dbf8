"""Monotone maps of each element, whose parameters come from a network.

Inputs are A×B and parameters A×P×B, whichever of A and B is the batch. With the parameters on a
middle axis, every operation runs over contiguous memory. All-zero parameters give the identity.
Each direction returns its output and the log-derivative of each element.
"""

import math
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from zoo_core.devices import exact_products


class Elementwise(Protocol):
    per_element: int

    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]: ...

    def inverse(self, y: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]: ...


class Affine:
    """y = (x − μ) / σ, with log σ bounded so that no depth of layers overflows."""

    per_element = 2
    bound = 3.0

    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        shift, raw = parameters.unbind(1)
        log_slope = -F.hardtanh(raw, -self.bound, self.bound)
        return (x - shift) * log_slope.exp(), log_slope

    def inverse(self, y: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        shift, raw = parameters.unbind(1)
        log_scale = F.hardtanh(raw, -self.bound, self.bound)
        return torch.addcmul(shift, y, log_scale.exp()), log_scale


class Spline:
    """A rational-quadratic spline on [−bound, bound], the identity outside (Durkan et al. 2019).

    In a bin of width w, height h and end slopes d₀, d₁, with s = h/w and t the position in it,

        y = y₀ + h (s t² + d₀ t(1−t)) / (s + (d₀ + d₁ − 2s) t(1−t))
    """

    smallest = 1e-3
    """The least slope, and the least share of the interval in a bin."""
    identity_slope = math.log(math.expm1(1 - smallest))

    def __init__(self, bins: int, bound: float = 4.0) -> None:
        self.bins, self.bound = bins, bound
        self.per_element = 3 * bins - 1

    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        inside = x.clamp(-self.bound, self.bound)
        x0, y0, width, height, d0, d1 = self._bin(inside, parameters, axis=0)
        slope = height / width
        t = ((inside - x0) / width).clamp(0, 1)
        share, log_slope = _rational(t, slope, d0, d1)
        return y0 + height * share + (x - inside), log_slope

    def inverse(self, y: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        inside = y.clamp(-self.bound, self.bound)
        x0, y0, width, height, d0, d1 = self._bin(inside, parameters, axis=1)
        slope = height / width
        share = ((inside - y0) / height).clamp(0, 1)
        # The odds r = t/(1−t) solve (1−share) s r² + b r − share s = 0. Its discriminant is a sum
        # of squares, so rounding can't make it negative, as it can in the paper's form.
        rest = 1 - share
        b = d0 * rest - d1 * share
        q = b.abs() + (b.square() + 4 * slope.square() * share * rest).sqrt()
        low, high = 2 * slope * share, 2 * slope * rest
        t = torch.where(b > 0, low / (low + q), q / (q + high))
        return x0 + width * t + (y - inside), -_rational(t, slope, d0, d1)[1]

    def _bin(self, value: Tensor, parameters: Tensor, axis: int) -> tuple[Tensor, ...]:
        """x₀, y₀, w, h, d₀ and d₁ of the bin where `value` lies along x (axis 0) or y (1)."""
        shares, raw_slopes = _FindBin.apply(parameters, value.detach() + self.bound, axis, self)
        x0, y0, width, height = shares.unbind(1)
        slopes = F.softplus(raw_slopes + self.identity_slope) + self.smallest
        return x0 - self.bound, y0 - self.bound, width, height, *slopes.unbind(1)


class _FindBin(torch.autograd.Function):
    """A bin's corner and size along both axes, and the raw slopes at its ends.

    The widths and the heights are each a softmax. Only one bin of each matters to an element, so
    only that one is normalised, and the gradient is written once, in closed form.
    """

    @staticmethod
    def forward(
        ctx: Any, parameters: Tensor, offset: Tensor, axis: int, spline: Spline
    ) -> tuple[Tensor, Tensor]:
        bins, span = spline.bins, 2 * spline.bound
        floor, stretch = span * spline.smallest, span * (1 - bins * spline.smallest)
        logits = parameters[:, : 2 * bins].unflatten(1, (2, bins))
        weights = (logits - logits.amax(2, keepdim=True)).exp_()
        # Row j gives the position of knot j, times the sum of the weights; the last is the span.
        order = torch.arange(bins + 1, device=offset.device, dtype=offset.dtype)[:, None]
        ladder = (order > order[:-1].T) * order.new_full((), stretch) + order * floor
        with exact_products(offset.device):
            knots = ladder.repeat(2 * len(offset), 1, 1).bmm(weights.flatten(0, 1))
        knots = knots.unflatten(0, (-1, 2))
        total = knots[:, :, -1:] / span
        passed = torch.empty_like(weights[:, 0, 1:])
        torch.le(knots[:, axis, 1:-1], offset[:, None] * total[:, axis], out=passed)
        count = passed.sum(1, keepdim=True)
        index = count.long()
        both = index[:, None].expand(-1, 2, -1, -1)
        start, share = knots.gather(2, both) / total, weights.gather(2, both) / total
        # The slope is 1 at the outer knots, where the spline meets the identity.
        ends = torch.cat([index - 1, index], 1)
        interior = ends.clamp(0, bins - 2)
        slope_index, is_interior = interior + 2 * bins, ends == interior
        before = start - count[:, None] * floor
        ctx.stretch = stretch
        ctx.save_for_backward(weights, total, passed, both, before, share, slope_index, is_interior)
        corner_and_size = torch.cat([start, share * stretch + floor], 1).squeeze(2)
        return corner_and_size, parameters.gather(1, slope_index) * is_interior

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_bin: Tensor, grad_slopes: Tensor) -> tuple[Tensor | None, ...]:
        weights, total, passed, both, before, share, slope_index, is_interior = ctx.saved_tensors
        count, _, bins, length = weights.shape
        grad_start, grad_size = grad_bin[:, :, None].chunk(2, 1)
        own = grad_size * share * ctx.stretch
        # A softmax moves each weight by its own gradient less the weighted mean of all.
        common = (grad_start * before + own) / -total
        grad = weights.new_empty(count, 3 * bins - 1, length)
        grad_logits = grad[:, : 2 * bins].unflatten(1, (2, bins))
        earlier = grad_start * ctx.stretch / total
        torch.addcmul(common, passed[:, None], earlier, out=grad_logits[:, :, :-1])
        grad_logits[:, :, -1:] = common
        grad_logits.mul_(weights).scatter_add_(2, both, own)
        grad[:, 2 * bins :] = 0
        return grad.scatter_add_(1, slope_index, grad_slopes * is_interior), None, None, None


def _rational(t: Tensor, slope: Tensor, d0: Tensor, d1: Tensor) -> tuple[Tensor, Tensor]:
    """The share of a bin's height reached at `t`, and the log-derivative there."""
    rest = 1 - t
    tt, mixed, rr = t * t, t * rest, rest * rest
    above = slope * tt + d0 * mixed
    total = above + slope * rr + d1 * mixed
    derivative = (slope / total).square() * (d1 * tt + 2 * slope * mixed + d0 * rr)
    return above / total, derivative.log()


def make_elementwise(name: str, bins: int) -> Elementwise:
    return Affine() if name == "affine" else Spline(bins)

"""Monotone maps of each element, whose parameters come from a network.

Inputs are A×B and parameters A×P×B, whichever of A and B is the batch. With the parameters on a
middle axis, every operation runs over contiguous memory. All-zero parameters give the identity.
Each direction returns its output and the log-derivative of each element.
"""

import math
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F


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
        bins, span = self.bins, 2 * self.bound
        sizes, slopes = parameters.split([2 * bins, bins - 1], dim=1)
        shares = sizes.unflatten(1, (2, bins)).softmax(2)
        floor, stretch = span * self.smallest, span * (1 - bins * self.smallest)
        ends = shares.cumsum(2)
        with torch.no_grad():
            order = torch.arange(1, bins, device=value.device, dtype=value.dtype)[:, None]
            knots = torch.add(order * floor - self.bound, ends[:, axis, :-1], alpha=stretch)
            index = (knots <= value[:, None]).sum(1, keepdim=True)
        both = index[:, None].expand(-1, 2, -1, -1)
        size = shares.gather(2, both).squeeze(2) * stretch + floor
        start = ends.gather(2, both).squeeze(2) * stretch + ((index + 1).to(size.dtype) * floor - self.bound) - size
        # The slope is 1 at both ends, where the spline meets the identity.
        knot = torch.cat([index - 1, index], 1)
        interior = knot.clamp(0, bins - 2)
        raw = slopes.gather(1, interior) * (knot == interior)
        slope = F.softplus(raw + self.identity_slope) + self.smallest
        return *start.unbind(1), *size.unbind(1), *slope.unbind(1)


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

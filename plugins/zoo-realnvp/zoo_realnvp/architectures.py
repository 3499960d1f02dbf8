"""How couplings are stacked: densely over a vector, or convolutionally over an image's scales."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from zoo_core.nn.backbones import Activation, Network, Residual, dense
from zoo_core.nn.bijections import Bijection, Chain, Flatten, Permute
from zoo_core.nn.elementwise import Elementwise
from zoo_realnvp.coupling import Alternating, Coupling
from zoo_realnvp.linear import ActNorm, InvertibleConv
from zoo_realnvp.multiscale import FactorOut, Squeeze

Shape = tuple[int, ...]


@dataclass
class Architecture:
    transform: Elementwise
    activation: Activation
    context: int
    mixing: bool
    layers: int

    def mix(self, channels: int) -> list[Bijection]:
        return [ActNorm(channels), InvertibleConv(channels)] if self.mixing else []


@dataclass
class Dense(Architecture):
    hidden: tuple[int, ...]

    def build(self, shape: Shape) -> list[Bijection]:
        size = math.prod(shape)
        # Odd coordinate sums first: a checkerboard on an image, alternate features of a vector.
        parity = torch.stack(torch.meshgrid(*map(torch.arange, shape), indexing="ij")).sum(0) % 2
        layers = [Flatten(shape), Permute(parity.flatten().argsort(descending=True, stable=True))]
        run = 2 if self.mixing else max(1, self.layers)
        for start in range(0, self.layers, run):
            turns = range(min(run, self.layers - start))
            layers += [*self.mix(size), Alternating(size, [self.coupling(size, n) for n in turns])]
        return layers

    def coupling(self, size: int, turn: int) -> Coupling:
        given = size - size // 2 if turn % 2 and size > 1 else size // 2
        widths = [max(given, 1), *self.hidden, (size - given) * self.transform.per_element]
        return Coupling(dense(widths, self.activation, self.context), self.transform)


@dataclass
class MultiScale(Architecture):
    """Each scale keeps one corner of every 2×2 block: an image of half the size, for the next.

    The last thumbnail goes to dense couplings, which see all of it. That gives samples an overall
    shape, which small convolutions are slow to learn.
    """

    top: Dense
    channels: tuple[int, ...]
    blocks: int

    def build(self, shape: Shape, scale: int = 0) -> list[Bijection]:
        depth, height, width = shape
        if scale == len(self.channels) or min(height, width) < 2:
            return self.top.build(shape)
        for axis in (1, 2):
            if shape[axis] % 2:
                even = (depth, height - (axis == 1), width - (axis == 2))
                rest = Chain(self.build(even, scale))
                return [FactorOut(shape, axis, 1, self.coupling(depth, scale), rest)]
        size = (height // 2, width // 2)
        below: Bijection = Chain(self.build((depth, *size), scale + 1))
        for kept in (depth, 2 * depth):
            below = FactorOut((2 * kept, *size), 0, kept, self.coupling(kept, scale), below)
        return [Squeeze(), *self.steps(4 * depth, scale), below]

    def steps(self, depth: int, scale: int) -> list[Bijection]:
        layers: list[Bijection] = []
        for start in range(0, self.layers, 2):
            turns = range(min(2, self.layers - start))
            pair = Alternating(depth, [self.coupling(depth // 2, scale) for _ in turns])
            # Rotating three of the four corners visits each way of halving a 2×2 block in turn.
            order = torch.arange(depth).view(4, -1)[[0, 2, 3, 1]].flatten()
            layers += [*self.mix(depth), pair, Permute(order)]
        return layers

    def coupling(self, depth: int, scale: int) -> Coupling:
        width, outputs = self.channels[scale], depth * self.transform.per_element
        # A spline has so many outputs that a 3×3 kernel would cost more than the rest together.
        kernel = 3 if self.transform.per_element <= 2 else 1
        rest = [
            *(Residual(width, self.activation, second_kernel=1) for _ in range(self.blocks)),
            self.activation(),
            nn.Conv2d(width, outputs, kernel, padding=kernel // 2),
        ]
        first = nn.Conv2d(depth, width, 3, padding=1)
        return Coupling(Network(first, rest, self.context), self.transform)

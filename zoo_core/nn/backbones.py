"""Encoder, decoder and conditioner networks, for inputs of any size."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

Layer = TypeVar("Layer", bound=nn.Module)
Shape = Sequence[int]
Activation = Callable[[], nn.Module]
ACTIVATIONS: dict[str, Activation] = {"relu": nn.ReLU, "silu": nn.SiLU}


def module_list(modules: Iterable[Layer]) -> Sequence[Layer]:
    """An `nn.ModuleList` that remembers the type of its items."""
    return cast(Sequence[Layer], nn.ModuleList(modules))


class Linear(nn.Linear):
    """In training on a CPU, computes (W xᵀ)ᵀ: MKL is faster with the short batch last.

    The result is a transposed view, a layout that elementwise operations and later layers keep.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and torch.is_grad_enabled()):
            return super().forward(input)
        return torch.addmm(self.bias[:, None], self.weight, input.T).T


class Network(nn.Module):
    """`rest(first(x) + W·context)`. For a dense first layer, that is concatenating the context."""

    def __init__(self, first: nn.Linear | nn.Conv2d, rest: list[nn.Module], context: int) -> None:
        super().__init__()
        self.first = first
        self.embed = nn.Linear(context, len(first.weight), bias=False) if context else None
        self.rest = nn.Sequential(*rest)
        # oneDNN and cuDNN are both fastest with channels last.
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        h = self.first(x.flatten(1) if isinstance(self.first, nn.Linear) else x)
        if self.embed is not None:
            h = h + self.embed(context).view(len(h), -1, *[1] * (h.ndim - 2))
        return self.rest(h)

    def zeroed(self) -> "Network":
        """Start at the output 0, which makes a flow's layer start as the identity."""
        last = self.rest[-1] if self.rest else self.first
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        return self


class Residual(nn.Module):
    def __init__(self, channels: int, activation: Activation, second_kernel: int = 3) -> None:
        super().__init__()
        last = nn.Conv2d(channels, channels, second_kernel, padding=second_kernel // 2)
        self.branch = nn.Sequential(
            activation(), nn.Conv2d(channels, channels, 3, padding=1), activation(), last
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class Crop(nn.Module):
    """Drops the row or column that doubling an odd size adds."""

    def __init__(self, size: Shape) -> None:
        super().__init__()
        self.height, self.width = size

    def forward(self, x: Tensor) -> Tensor:
        fits = x.shape[2:] == (self.height, self.width)
        return x if fits else x[:, :, : self.height, : self.width]


def _dense_layers(widths: Sequence[int], activation: Activation) -> list[nn.Module]:
    return [part for sizes in pairwise(widths) for part in (activation(), Linear(*sizes))]


def dense(widths: Sequence[int], activation: Activation, context: int = 0) -> Network:
    return Network(Linear(widths[0], widths[1]), _dense_layers(widths[1:], activation), context)


def scales_to_reach(shape: Shape, side: int) -> int:
    """How many halvings, at least one, bring an image down to `side`."""
    return max(1, math.ceil(math.log2(max(shape[1:]) / side)))


def affordable_batch(shape: Shape, usual: int) -> int:
    """Fewer examples of images over 32×32, so that a step takes about as long."""
    return max(4, min(usual, usual * 1024 // math.prod(shape[1:])))


def _halvings(shape: Shape, count: int) -> list[tuple[int, int]]:
    return [(-(-shape[1] // 2**n), -(-shape[2] // 2**n)) for n in range(count + 1)]


def conv_encoder(
    shape: Shape,
    channels: Sequence[int],
    blocks: int,
    widths: Sequence[int],
    activation: Activation,
    context: int,
) -> Network:
    """3×3 stride-2 convolutions, each followed by residual `blocks`, then dense `widths`."""
    layers: list[nn.Module] = []
    for stage, width in enumerate(channels):
        if stage:
            layers += [activation(), nn.Conv2d(channels[stage - 1], width, 3, 2, 1)]
        layers += [Residual(width, activation) for _ in range(blocks)]
    features = channels[-1] * math.prod(_halvings(shape, len(channels))[-1])
    layers += [nn.Flatten(), *_dense_layers([features, *widths], activation)]
    return Network(nn.Conv2d(shape[0], channels[0], 3, 2, 1), layers, context)


def conv_decoder(
    shape: Shape,
    channels: Sequence[int],
    blocks: int,
    widths: Sequence[int],
    activation: Activation,
    context: int,
) -> Network:
    """The mirror of `conv_encoder`: dense `widths`, then doublings up to `shape`."""
    sizes = _halvings(shape, len(channels))
    widths = [*widths, channels[-1] * math.prod(sizes[-1])]
    layers = [*_dense_layers(widths[1:], activation), ToGrid(sizes[-1])]
    for stage in reversed(range(len(channels))):
        width, target = channels[stage], channels[stage - 1] if stage else shape[0]
        layers += [*(Residual(width, activation) for _ in range(blocks)), activation()]
        if blocks:
            # Every output pixel sees as many inputs, so there is no checkerboard pattern.
            layers += [nn.Conv2d(width, 4 * target, 3, padding=1), nn.PixelShuffle(2)]
        else:
            layers.append(nn.ConvTranspose2d(width, target, 3, 2, 1, output_padding=1))
        layers.append(Crop(sizes[stage]))
    return Network(nn.Linear(widths[0], widths[1]), layers, context)


class ToGrid(nn.Module):
    """Vectors as feature maps, which come out channels-last."""

    def __init__(self, size: Shape) -> None:
        super().__init__()
        self.size = tuple(size)

    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous().unflatten(1, (*self.size, -1)).permute(0, 3, 1, 2)

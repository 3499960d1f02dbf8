"""A normalizing flow: a bijection f onto a standard normal, with

log p(x) = log N(f(x); 0, I) + log |det ∂f/∂x|
"""

from collections.abc import Iterable
from typing import Annotated, Literal

import torch
from torch import Tensor

from zoo_core.data import Space
from zoo_core.errors import ZooError
from zoo_core.nn.bijections import Bijection, Chain, Mapped
from zoo_core.nn.model import Model, Terms
from zoo_core.nn.noise import FRESH, Noise, normal_log_density
from zoo_core.nn.pixels import Decorrelate, Equalize, Logit
from zoo_core.options import doc

Transform = Annotated[Literal["affine", "spline"], doc("the map of each element")]
Bins = Annotated[int, doc("bins of a spline", ge=2, le=128)]
Pixels = Annotated[
    Literal["histogram", "logit"], doc("how 8-bit pixels are first mapped to the real line")
]
Conditional = Annotated[bool, doc("model p(x | class), and sample by label")]
Context = Annotated[int, doc("real features to condition on, as a VAE's posterior is", ge=0)]

INITIAL_EXAMPLES = 256
MOST_COLOURS = 4


class NormalizingFlow(Model):
    """A subclass calls `assemble` with layers that end in a flat latent."""

    def __init__(self, space: Space, conditional: bool, context: int) -> None:
        super().__init__(space)
        if conditional and context:
            raise ZooError("a flow is conditional on a class or on context features, not both")
        self.conditional = conditional
        self.context_size = context or self.class_count()
        self.latent = space.size

    def assemble(self, pixels: str, layers: Iterable[Bijection]) -> None:
        first: list[Bijection] = []
        channels, levels = self.space.shape[0], self.space.levels
        if levels and pixels == "logit":
            first.append(Logit())
        elif levels:
            first.append(Equalize(channels, levels))
            if 1 < channels <= MOST_COLOURS:
                first.append(Decorrelate(channels))
        self.first, self.layers = Chain(first), Chain(layers)

    def to_latent(self, x: Tensor, y: Tensor | None = None) -> Mapped:
        x, first = self.first(x)
        z, rest = self.layers(x, self.context(y, self.context_size))
        return z, first + rest

    def from_latent(self, z: Tensor, y: Tensor | None = None) -> Mapped:
        x, rest = self.layers.inverse(z, self.context(y, self.context_size))
        x, first = self.first.inverse(x)
        return x, first + rest

    def log_prob(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        z, log_det = self.to_latent(x, y)
        return normal_log_density(z) + log_det

    def forward(self, x: Tensor, y: Tensor | None = None) -> Mapped:
        return self.to_latent(x, y)

    def dequantize(self, x: Tensor, noise: Noise) -> Tensor:
        if not self.space.is_quantized:
            return x
        return self.space.dequantize(x, noise.uniform(x.shape, x.device))

    def loss(
        self,
        x: Tensor,
        y: Tensor | None = None,
        progress: Tensor | float = 1.0,
        noise: Noise = FRESH,
    ) -> Terms:
        return {"loss": -self.log_prob(self.dequantize(x, noise), y) - self.space.log_unit}

    @torch.no_grad()
    def initialize(self, x: Tensor, y: Tensor | None = None) -> None:
        x = reaching = self.dequantize(x, FRESH)
        for layer in self.first.layers:
            layer.initialize(reaching)
            reaching = layer(reaching)[0]
        # Each layer is set from what reaches it, so in the course of one pass.
        hooks = [
            layer.register_forward_pre_hook(lambda layer, inputs: layer.initialize(inputs[0]))
            for layer in self.layers.modules()
            if isinstance(layer, Bijection)
        ]
        self.to_latent(x[:INITIAL_EXAMPLES], None if y is None else y[:INITIAL_EXAMPLES])
        for hook in hooks:
            hook.remove()

    def measure(self, x: Tensor, y: Tensor | None, noise: Noise, samples: int) -> Terms:
        return {"nll": self.loss(x, y, noise=noise)["loss"]}

    def protocol(self, samples: int) -> str:
        given = " given the class" if self.conditional else ""
        data = "8-bit pixels" if self.space.levels else "the data in its own units"
        dequantised = ", uniformly dequantised (one draw, fixed seed)" * self.space.is_quantized
        return f"nats per example{given}; exact log-density of {data}{dequantised}"

    @property
    def counts_bits(self) -> bool:
        return bool(self.space.levels)

    def encode(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        # From the middle of each cell, so that decoding can't round into a neighbour.
        return self.to_latent(self.space.dequantize(x, 0.5), y)[0]

    def decode(self, z: Tensor, y: Tensor | None = None) -> Tensor:
        return self.space.quantize(self.from_latent(z, y)[0])

    def sample(
        self, n: int, y: Tensor | None = None, temperature: float = 1.0, noise: Noise = FRESH
    ) -> Tensor:
        return self.decode(temperature * noise.normal((n, self.latent), self.device), y)

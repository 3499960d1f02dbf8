"""What plain and variational autoencoders share: two networks and a likelihood."""

from collections.abc import Iterable
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from zoo_core.data import Space
from zoo_core.data.examples import Batch
from zoo_core.errors import ZooError
from zoo_core.nn.backbones import (
    ACTIVATIONS,
    Network,
    affordable_batch,
    conv_decoder,
    conv_encoder,
    dense,
    scales_to_reach,
)
from zoo_core.nn.likelihoods import Likelihood
from zoo_core.nn.mixture import CodeMixture
from zoo_core.nn.model import Model
from zoo_core.nn.noise import FRESH, Noise
from zoo_core.options import Count, Depth, Settings, Widths, doc
from zoo_core.protocols import Decoder, Encoder

Latent = Annotated[Count, doc("size of the code")]
Backbone = Annotated[Literal["dense", "conv", "residual"], doc("the kind of both networks")]
Hidden = Annotated[Widths, doc("widths of the dense layers, from the data towards the code")]
Channels = Annotated[Widths, doc("channels after each halving of an image (conv, residual)")]
Blocks = Annotated[Depth, doc("residual blocks at each size (residual)")]
ActivationName = Annotated[Literal["relu", "silu"], doc("the nonlinearity")]
LikelihoodName = Annotated[
    Literal["auto", "bernoulli", "logistic", "gaussian", "laplace"],
    doc("p(x|z); gaussian is squared error, laplace is L1, and auto follows the data"),
]
Components = Annotated[Count, doc("Gaussians in the mixture fitted to the codes after training")]

SMALL_IMAGE = 32 * 32


def make_networks(
    space: Space,
    code: tuple[int, int],
    per_element: int,
    context: int,
    backbone: str,
    hidden: tuple[int, ...],
    channels: tuple[int, ...],
    blocks: int,
    activation: str,
) -> tuple[Network, Network]:
    """An encoder with `code[0]` outputs, and its mirror image with `code[1]` inputs."""
    down, up = [*hidden, code[0]], [code[1], *reversed(hidden)]
    nonlinearity = ACTIVATIONS[activation]
    if backbone == "dense":
        return (
            dense([space.size, *down], nonlinearity, context),
            dense([*up, per_element * space.size], nonlinearity, context),
        )
    if len(space.shape) != 3:
        raise ZooError(f"the {backbone} backbone is for images, not {space}; choose from: dense")
    if not channels:
        raise ZooError(f"the {backbone} backbone needs channels, such as channels=32,64")
    blocks = blocks if backbone == "residual" else 0
    output = (per_element * space.shape[0], *space.shape[1:])
    return (
        conv_encoder(space.shape, channels, blocks, down, nonlinearity, context),
        conv_decoder(output, channels, blocks, up, nonlinearity, context),
    )


def suggest_networks(space: Space) -> Settings:
    """The backbone that gets furthest on this data in a short run, and a recipe for it."""
    if not space.is_grid:
        width = min(512, max(128, 2 * space.size))
        return {"hidden": (width, width), "lr": 3e-3, "steps": 6000}
    if space.likelihood == "bernoulli" and space.size <= SMALL_IMAGE:
        # Dense networks see four times as many small drawings in the time, and end up ahead.
        return {"weight_decay": 0.05, "steps": 2500}
    stages = range(scales_to_reach(space.shape, 8))
    return {
        "backbone": "residual",
        "channels": tuple(min(16 * 2**stage, 128) for stage in stages),
        "hidden": (256,),
        "batch_size": affordable_batch(space.shape, 64),
        "lr": 4e-3,
        "steps": 2500,
    }


class Autoencoder(Model):
    """A network is any module: one with `encode` or `decode`, or else with a plain `forward`.

    A conditional model passes it the one-hot class as a second argument.
    """

    def __init__(
        self,
        space: Space,
        built_in: tuple[Network, Network],
        own: tuple[nn.Module | None, nn.Module | None],
        likelihood: Likelihood,
        latent: int,
        components: int,
    ) -> None:
        super().__init__(space)
        for network in own:
            if not isinstance(network, nn.Module | None):
                raise ZooError(f"a network must be a torch.nn.Module, not {network!r:.60}")
        self.encoder = built_in[0] if own[0] is None else own[0]
        self.decoder = built_in[1] if own[1] is None else own[1]
        self.latent, self.likelihood = latent, likelihood
        self.mixture = CodeMixture(components, latent)

    def run_encoder(self, x: Tensor, y: Tensor | None, width: int) -> Tensor:
        call = self.encoder.encode if isinstance(self.encoder, Encoder) else self.encoder
        if not isinstance(self.encoder, Network):
            # Images arrive channels-last, where the usual `.view(len(x), -1)` would fail.
            x = x.clone(memory_format=torch.contiguous_format)
        output = call(*self._inputs(x, y))
        output = torch.cat(output, 1) if isinstance(output, tuple | list) else output
        if output.shape != (len(x), width):
            raise ZooError(
                f"the encoder returned {tuple(output.shape)}, but latent={self.latent} "
                f"needs ({len(x)}, {width}); set latent to match it"
            )
        return output.to(x.dtype)

    def run_decoder(self, z: Tensor, y: Tensor | None) -> Tensor:
        """The likelihood's parameters, N×K×P×D, for N×K×latent codes."""
        count, draws, _ = z.shape
        call = self.decoder.decode if isinstance(self.decoder, Decoder) else self.decoder
        classes = None if y is None else y[:, None].expand(-1, draws, *y.shape[1:]).flatten(0, 1)
        output = call(*self._inputs(z.flatten(0, 1), classes))
        shape = (count, draws, self.likelihood.per_element, self.space.size)
        if output.shape[1:].numel() != shape[2] * shape[3]:
            raise ZooError(
                f"the decoder returned {tuple(output.shape)}, but a {self.likelihood.description} "
                f"likelihood over {self.space} needs {shape[2] * shape[3]} values for each example"
            )
        return output.to(z.dtype).reshape(shape)

    def reconstruction(self, x: Tensor, z: Tensor, y: Tensor | None) -> Tensor:
        """−log p(x|z) as N×K, for N×K×latent codes."""
        return self.likelihood.nll(self.run_decoder(z, y), x.flatten(1)[:, None])

    def _inputs(self, batch: Tensor, y: Tensor | None) -> tuple[Tensor, ...]:
        context = self.context(y, self.class_count())
        return (batch,) if context is None else (batch, context)

    def encode(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        return self.run_encoder(x, y, self.latent)

    def decode(self, z: Tensor, y: Tensor | None = None) -> Tensor:
        return self.likelihood.mean(self.run_decoder(z[:, None], y)).reshape(-1, *self.space.shape)

    def forward(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        return self.decode(self.encode(x, y), y)

    def initialize(self, x: Tensor, y: Tensor | None = None) -> None:
        # A decoder of the user's own keeps the meaning that they gave its output.
        if isinstance(self.decoder, Network):
            self.likelihood.initialize(x.flatten(1))

    def finalize(self, batches: Iterable[Batch]) -> None:
        self.mixture.fit(torch.cat([self.encode(x, y) for x, y in batches]))

    def generate(self, z: Tensor, y: Tensor | None, noise: Noise) -> Tensor:
        return self.decode(z, y)

    def sample_mixture(
        self, n: int, y: Tensor | None = None, temperature: float = 1.0, noise: Noise = FRESH
    ) -> Tensor:
        return self.generate(self.mixture.sample(n, temperature, noise), y, noise)

"""The autoencoder (Hinton and Salakhutdinov 2006): minimise the error of decode(encode(x))."""

import math
from typing import Annotated, ClassVar, Literal

from torch import Tensor, nn

from zoo_core.data import Space
from zoo_core.nn import FRESH, Noise, Terms
from zoo_core.nn import autoencoder as shared
from zoo_core.nn.likelihoods import make_likelihood
from zoo_core.options import Preset, Settings, doc
from zoo_core.recipe import TEXTBOOK

# At these scales −log p(x|z) is the plain error, plus a constant for each element.
SCALES = {"gaussian": math.sqrt(0.5), "laplace": 1.0}
CONSTANTS = {"bernoulli": 0.0, "gaussian": math.log(math.pi) / 2, "laplace": math.log(2)}
ERRORS = {"bernoulli": "cross-entropy", "gaussian": "squared error", "laplace": "absolute error"}


class AE(shared.Autoencoder):
    presets: ClassVar = {
        "mlp": Preset(
            "the textbook 784-256-128",
            TEXTBOOK
            | {"backbone": "dense", "hidden": (256,), "latent": 128, "activation": "relu"}
            | {"lr": 1e-3, "epochs": 30},
            on_pixels={"likelihood": "bernoulli"},
        ),
        "conv": Preset(
            "two stride-2 convolutions",
            TEXTBOOK
            | {"backbone": "conv", "channels": (32, 64), "hidden": (), "latent": 32}
            | {"activation": "relu", "lr": 1e-3, "epochs": 10},
        ),
        "mnist": Preset(
            "residual networks, for a GPU",
            {"backbone": "residual", "channels": (48, 96), "blocks": 2, "hidden": (), "latent": 32}
            | {"batch_size": 128, "lr": 2e-3, "time": "2m"},
        ),
    }

    def __init__(
        self,
        space: Space,
        latent: shared.Latent = 32,
        backbone: shared.Backbone = "dense",
        hidden: shared.Hidden = (512, 512),
        channels: shared.Channels = (32, 64),
        blocks: shared.Blocks = 1,
        activation: shared.ActivationName = "silu",
        likelihood: Annotated[
            Literal["bernoulli", "gaussian", "laplace"],
            doc("the error: cross-entropy, squared or absolute"),
        ] = "gaussian",
        components: shared.Components = 10,
        *,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
    ) -> None:
        observed = make_likelihood(likelihood, space, SCALES.get(likelihood), decoder is not None)
        networks = shared.make_networks(
            space, (latent, latent), 1, 0, backbone, hidden, channels, blocks, activation
        )
        super().__init__(space, networks, (encoder, decoder), observed, latent, components)
        self.error, self.constant = ERRORS[likelihood], CONSTANTS[likelihood] * space.size

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        likelihood = "bernoulli" if space.likelihood == "bernoulli" else "gaussian"
        # A code as wide as the data would let the networks copy it.
        latent = min(128 if space.is_grid and space.shape[0] > 1 else 32, max(1, space.size // 2))
        return {**shared.suggest_networks(space), "latent": latent, "likelihood": likelihood}

    def loss(
        self,
        x: Tensor,
        y: Tensor | None = None,
        progress: Tensor | float = 1.0,
        noise: Noise = FRESH,
    ) -> Terms:
        return {
            "loss": self.reconstruction(x, self.encode(x)[:, None], y).squeeze(1) - self.constant
        }

    def measure(self, x: Tensor, y: Tensor | None, noise: Noise, samples: int) -> Terms:
        error = self.loss(x)["loss"]
        return {"reconstruction": error, "loss": error}

    def protocol(self, samples: int) -> str:
        units = "pixels in [0, 1]" if self.space.levels else "standardised values"
        return f"{self.error} of {units}, summed over each example; not a likelihood"

    sample = shared.Autoencoder.sample_mixture

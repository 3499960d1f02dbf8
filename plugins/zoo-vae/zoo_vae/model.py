"""The VAE and its named configurations. The logic is in core, where zoo-cvae shares it."""

import math
from typing import ClassVar

from zoo_core.nn.variational import MLP, MNIST, VariationalAutoencoder
from zoo_core.options import Preset

CONV = {**MLP.settings, "backbone": "conv", "channels": (32, 64), "hidden": ()}


class VAE(VariationalAutoencoder):
    presets: ClassVar = {
        "mlp": MLP,
        "beta": Preset("mlp with β = 4", {**MLP.settings, "beta": 4.0}, MLP.on_pixels),
        "conv": Preset("two stride-2 convolutions, latent 20", CONV, MLP.on_pixels),
        "conv-deep": Preset(
            "three convolutions and two dense layers, with squared error",
            CONV
            | {"channels": (32, 64, 128), "hidden": (256, 128), "latent": 32, "epochs": 50}
            | {"likelihood": "gaussian", "scale": math.sqrt(0.5)},
        ),
        "mnist": MNIST,
    }

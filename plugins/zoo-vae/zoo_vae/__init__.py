"""Variational autoencoders."""

from zoo_core import Spec, hookimpl


@hookimpl
def zoo_models() -> list[Spec]:
    return [
        Spec(
            "vae",
            "zoo_vae.model:VAE",
            "Variational autoencoder, with β, importance weights or flows",
        ),
    ]

"""Autoencoders."""

from zoo_core import Spec, hookimpl


@hookimpl
def zoo_models() -> list[Spec]:
    return [
        Spec("ae", "zoo_ae.model:AE", "Autoencoder"),
    ]

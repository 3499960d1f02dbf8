"""Class-conditional variational autoencoders."""

from zoo_core import Spec, hookimpl


@hookimpl
def zoo_models() -> list[Spec]:
    return [
        Spec("cvae", "zoo_cvae.model:CVAE", "Conditional VAE, which samples a chosen class"),
    ]

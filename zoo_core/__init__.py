"""A plugin-based zoo of generative models.

import zoo_core as zoo

vae = zoo.train("vae", data="mnist-mini")
digits = vae.sample(64)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zoo_core.errors import ZooError
from zoo_core.hooks import Spec, hookimpl
from zoo_core.protocols import Decoder, Encoder, Flow, Sampler, Trainer
from zoo_core.registry import catalogue

if TYPE_CHECKING:
    from zoo_core.api.describe import info
    from zoo_core.api.trained import Trained, load
    from zoo_core.api.training import train
    from zoo_core.options import build

__version__ = "0.1.0"
__all__ = [
    "Decoder",
    "Encoder",
    "Flow",
    "Sampler",
    "Spec",
    "Trained",
    "Trainer",
    "ZooError",
    "build",
    "catalogue",
    "hookimpl",
    "info",
    "load",
    "train",
]

# These import torch, which takes seconds that `zoo --help` and `zoo list` shouldn't pay.
_DEFERRED = {
    "Trained": "api.trained",
    "build": "options",
    "info": "api.describe",
    "load": "api.trained",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFERRED:
        raise AttributeError(f"module 'zoo_core' has no attribute {name!r}")
    return getattr(import_module(f"zoo_core.{_DEFERRED[name]}"), name)


def __dir__() -> list[str]:
    return __all__

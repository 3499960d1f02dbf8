import torch

from zoo_core import Flow
from zoo_core.options import schema
from zoo_core.registry import registry

MODELS = registry().names("model")
FLOWS = [name for name in MODELS if issubclass(registry().load("model", name), Flow)]


def small(name):
    """Options that make any model quick."""
    wanted = {"hidden": (16,), "channels": (4, 4), "layers": 2, "latent": 3, "top": 2}
    known = schema(registry().load("model", name)).model_fields
    return {option: value for option, value in wanted.items() if option in known}


def as_flags(settings):
    values = {k: ",".join(map(str, v)) if isinstance(v, tuple) else v for k, v in settings.items()}
    return " ".join(f"--set {name}={value}" for name, value in values.items())


def disturb(module, amount=0.3):
    """New flows are the identity, which would pass any test."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weights in module.parameters():
            weights += amount * torch.randn(weights.shape, generator=generator)
    return module


def same_weights(first, second):
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)

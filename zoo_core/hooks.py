"""The hooks that a plugin implements. They return light specs, so listing imports no torch."""

from collections.abc import Sequence
from typing import NamedTuple

import pluggy

hookspec = pluggy.HookspecMarker("zoo")
hookimpl = pluggy.HookimplMarker("zoo")


class Spec(NamedTuple):
    """A name, the `"module:attribute"` imported when it is asked for, and a one-line summary."""

    name: str
    target: str
    summary: str = ""


@hookspec
def zoo_models() -> Sequence[Spec]:
    """Each target is a subclass of `zoo_core.nn.Model`."""
    raise NotImplementedError


@hookspec
def zoo_datasets() -> Sequence[Spec]:
    """Each target takes "train" or "test" and returns `(examples, labels or None)`."""
    raise NotImplementedError


@hookspec
def zoo_trainers() -> Sequence[Spec]:
    """Each target, called with no arguments, returns a `zoo_core.Trainer`."""
    raise NotImplementedError


@hookspec
def zoo_checkpoints() -> Sequence[Spec]:
    """Each target is the path of a checkpoint folder."""
    raise NotImplementedError


@hookspec
def zoo_spaces() -> Sequence[Spec]:
    """Each target is a subclass of `zoo_core.data.Space`, named by its `kind`."""
    raise NotImplementedError

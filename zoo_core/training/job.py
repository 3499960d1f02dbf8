"""What a trainer is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from zoo_core.data import Examples
from zoo_core.nn import Model
from zoo_core.recipe import Recipe
from zoo_core.training.folder import RunFolder
from zoo_core.training.world import World

Weights = dict[str, Tensor]


@dataclass
class Job:
    model: Model
    """Initialised, and on the device."""
    train: Examples
    validation: Examples
    recipe: Recipe
    device: torch.device
    folder: RunFolder | None = None
    """Where the history and the state to resume from are kept."""
    publish: Callable[[Weights], object] = lambda weights: None
    """Saves these weights as the run's checkpoint, so that a killed run leaves one."""
    world: World = field(default_factory=World)
    quiet: bool = True


@dataclass
class Outcome:
    history: list[dict[str, float]]
    """One record for each epoch: "epoch", each loss term, and each again as "val_" + name."""
    ending: Literal["finished", "stopped early", "interrupted", "diverged"] = "finished"
    detail: str = ""

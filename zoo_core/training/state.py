"""Everything that a run needs in order to continue exactly where it was."""

import copy
import math
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor

from zoo_core.errors import ZooError
from zoo_core.nn import Model
from zoo_core.training.job import Job, Weights
from zoo_core.training.step import Step

# Averaging every step would cost a tenth of a small model's time, for the same result.
AVERAGE_EVERY = 4


@dataclass
class Position:
    step: int = 0
    epoch: int = 0
    """Epochs completed."""
    batch: int = 0
    """Steps taken in this epoch."""
    seen: int = 0
    """Examples in those steps."""
    seconds: float = 0.0
    best_loss: float = math.inf
    best_epoch: int = 0
    best_progress: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


class State:
    def __init__(self, job: Job, step: Step) -> None:
        self.job, self.step, self.at = job, step, Position()
        self.averaged = copy.deepcopy(job.model) if job.recipe.average else job.model
        """The model that is validated and kept."""
        self.best: Weights = {name: t.clone() for name, t in job.model.state_dict().items()}

    @torch.no_grad()
    def update_average(self) -> None:
        if self.averaged is self.job.model or (self.at.step - 1) % AVERAGE_EVERY:
            return
        # Early on the average is short, or it would hold on to the initial weights.
        decay = min(self.job.recipe.average, self.at.step / (self.at.step + 10)) ** AVERAGE_EVERY
        model = self.job.model
        torch._foreach_lerp_(list(self.averaged.parameters()), list(model.parameters()), 1 - decay)

    def candidate(self) -> Model:
        """The averaged model, with the running statistics of the trained one."""
        for ours, theirs in zip(self.averaged.buffers(), self.job.model.buffers(), strict=True):
            ours.copy_(theirs)
        return self.averaged

    def keep_as_best(self) -> None:
        for name, tensor in self.averaged.state_dict().items():
            self.best[name].copy_(tensor)

    def _tensors(self) -> dict[str, Tensor]:
        groups = {
            "model": self.job.model.state_dict(),
            "best": self.best,
            "adam": self.step.optimizer.state(),
            "epoch": {"skipped": self.step.skipped},
        }
        if self.averaged is not self.job.model:
            groups["average"] = self.averaged.state_dict()
        return {
            f"{group}/{name}": t for group, named in groups.items() for name, t in named.items()
        }

    def save(self) -> None:
        job = self.job
        sums = job.world.total(self.step.sums)
        if job.folder is None or not job.world.leads:
            return
        extra = {"sums": sums, "random/cpu": torch.get_rng_state()}
        if job.device.type != "cpu":
            device = torch.get_device_module(job.device)
            extra[f"random/{job.device.type}"] = device.get_rng_state(job.device)
        job.folder.write_state(self._tensors() | extra, asdict(self.at))

    def restore(self) -> None:
        """Continue from the folder's state, if it has one."""
        job, folder = self.job, self.job.folder
        # Only the leader reads, so other machines need no shared disk.
        saved = job.world.from_leader(folder.read_state() if folder and job.world.leads else None)
        if saved is None:
            return
        tensors, facts = saved
        try:
            for name, tensor in self._tensors().items():
                tensor.copy_(tensors[name].view(tensor.shape))
            self.step.sums.copy_(tensors["sums"] * job.world.leads)
            self.at = Position(**facts)
            torch.set_rng_state(tensors["random/cpu"])
        except (KeyError, RuntimeError, TypeError) as error:
            raise ZooError(f"the saved state doesn't fit this model: {error}") from error
        if job.device.type != "cpu" and (random := f"random/{job.device.type}") in tensors:
            torch.get_device_module(job.device).set_rng_state(tensors[random], job.device)

"""One update of the weights. Nothing here reads a tensor's value on the host."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from zoo_core.errors import ZooError
from zoo_core.nn import FRESH, Model, Noise, Terms
from zoo_core.training.job import Job
from zoo_core.training.optimizer import Optimizer
from zoo_core.training.world import SharedNoise


class Objective(nn.Module):
    """The loss as a `forward`, which is what DistributedDataParallel wraps."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, stored: Tensor, y: Tensor | None, progress: Tensor, noise: Noise) -> Terms:
        return self.model.loss(self.model.space.to_model(stored), y, progress, noise)


class Step:
    def __init__(self, job: Job, terms: list[str]) -> None:
        self.job, self.terms = job, terms
        self.optimizer = Optimizer(job.model, job.recipe)
        self.objective: nn.Module = Objective(job.model)
        if job.world.size > 1:
            # This also copies the leader's weights, so data-dependent initialisation agrees.
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)
        self.progress = torch.zeros((), device=job.device)
        self.sums = torch.zeros(len(terms), device=job.device)
        """Each term, summed over this process's examples of the epoch so far."""
        self.skipped = torch.zeros((), device=job.device)

    def parts(self, count: int) -> list[int]:
        """The sizes of the batches that `count` examples are accumulated over."""
        parts = max(1, round(count / self.job.recipe.batch_size))
        return [(count + part) // parts for part in range(parts)]

    def own_rows(self, rows: Tensor) -> Tensor:
        """This process's share of each of those batches."""
        world = self.job.world
        if world.size == 1:
            return rows
        return torch.cat(
            [part[world.share(len(part))] for part in rows.split(self.parts(len(rows)))]
        )

    def __call__(self, stored: Tensor, y: Tensor | None, count: int) -> None:
        """Train on this process's rows, out of `count` over all processes."""
        world, parts, start = self.job.world, self.parts(count), 0
        for index, size in enumerate(parts):
            share = world.share(size)
            rows = slice(start, start := start + share.stop - share.start)
            noise = FRESH if world.size == 1 else SharedNoise(world, size)
            waits = isinstance(self.objective, DistributedDataParallel) and index < len(parts) - 1
            with self.objective.no_sync() if waits else nullcontext():  # type: ignore[operator]
                terms = self.losses(stored[rows], None if y is None else y[rows], noise)
                # DDP averages over the processes, and the loss is a mean over all their rows.
                terms["loss"].backward(torch.full_like(terms["loss"], world.size / count))
            with torch.no_grad():
                self.sums += torch.stack([terms[name] for name in self.terms]).sum(1)
        self.skipped += self.optimizer.step()

    def losses(self, stored: Tensor, y: Tensor | None, noise: Noise) -> Terms:
        mixed = self.job.recipe.precision == "bf16"
        # A cached cast would be stale when a CUDA graph replays.
        autocast = (
            torch.autocast(stored.device.type, torch.bfloat16, cache_enabled=False)
            if mixed
            else nullcontext()
        )
        with autocast:
            terms = self.objective(stored, y, self.progress, noise)
        if terms["loss"].shape != (len(stored),):
            raise ZooError("a model's loss must have one value for each example")
        return terms

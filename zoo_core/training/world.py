"""The processes that train together under torchrun. Alone, every method here is trivial."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from zoo_core.devices import pick_device
from zoo_core.errors import ZooError
from zoo_core.nn.noise import Noise, Shape


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    host_group: Any = None
    """A gloo group, so that agreeing on a decision never waits for a GPU."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This process's rows of a batch."""
        return slice(self.rank * count // self.size, (self.rank + 1) * count // self.size)

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over the processes, so that all take the same decision."""
        if self.size == 1:
            return list(values)
        agreed = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(agreed, distributed.ReduceOp.MAX, self.host_group)
        return agreed.tolist()

    def total(self, values: Tensor) -> Tensor:
        summed = values.to("cpu", copy=True)
        if self.size > 1:
            distributed.all_reduce(summed, group=self.host_group)
        return summed

    def from_leader(self, value: Any) -> Any:
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, group=self.host_group)
        return box[0]


class SharedNoise(Noise):
    """Draws for the whole batch and keeps this process's rows, so any world size trains alike."""

    def __init__(self, world: World, count: int) -> None:
        super().__init__()
        self.count, self.rows = count, world.share(count)

    def uniform(self, shape: Shape, device: torch.device) -> Tensor:
        return super().uniform((self.count, *shape[1:]), device)[self.rows]

    def normal(self, shape: Shape, device: torch.device) -> Tensor:
        return super().normal((self.count, *shape[1:]), device)[self.rows]


@contextmanager
def joined(device: torch.device) -> Iterator[tuple[World, torch.device]]:
    """This process's place among those that torchrun started, and its own device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield World(), device
        return
    if device.type == "mps":
        raise ZooError("MPS can't train in several processes; choose from: cpu, cuda")
    if device.type == "cuda":
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    ours = not distributed.is_initialized()
    if ours:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        group = distributed.new_group(backend="gloo")
        yield World(distributed.get_rank(), distributed.get_world_size(), group), device
    except RuntimeError as error:
        if "gloo" in str(error).lower() or isinstance(error, distributed.DistError):
            raise ZooError("another training process has died; continue with --resume") from error
        raise
    finally:
        if ours:
            distributed.destroy_process_group()

"""What every contender shares: the data, the batch, and the clock."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from zoo_core.data.readers import read

BATCH = 128
EPOCH = 60_000


@dataclass
class Setup:
    data: str
    device: torch.device

    def digits(self, split: str, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        source = read(self.data, split)
        rows = np.arange(count or len(source.x)) % len(source.x)
        return source.x[rows], source.labels[rows]

    def now(self) -> float:
        if self.device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    def seconds(self, work: Callable[[], object], at_least: float = 3.0) -> float:
        """The median call after a first one; or that first alone, if it is long."""
        times: list[float] = []
        while sum(times) < at_least:
            start = self.now()
            work()
            times.append(self.now() - start)
        return statistics.median(times[1:] or times)


def seconds_per_epoch(ends: list[float], rows: int) -> float:
    """The median pass after the first, from when each ended, scaled to all of MNIST."""
    return float(np.median(np.diff(ends))) * EPOCH / rows


def logit_pixels(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Dequantised logits of 8-bit images, and the log-determinant of getting there."""
    x = images.flatten(1).float()
    p = 1e-6 + (1 - 2e-6) * (x + torch.rand_like(x)) / 256
    log_p, log_rest = p.log(), (1 - p).log()
    return log_p - log_rest, (math.log((1 - 2e-6) / 256) - log_p - log_rest).sum(1)

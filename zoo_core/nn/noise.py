"""Sources of randomness. A model is handed one, so its caller decides what is repeatable."""

import math
import zlib

import numpy as np
import torch
from torch import Tensor

Shape = tuple[int, ...]


class Noise:
    """Fresh draws from a generator, or from torch's own. The first axis is the batch."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self.generator = generator

    def uniform(self, shape: Shape, device: torch.device) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=device)

    def normal(self, shape: Shape, device: torch.device) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=device)


FRESH = Noise()


class RowNoise(Noise):
    """Draws that depend on each example's own bytes alone.

    An example then gets the same figures on every call, in any batch and on any device. The
    stream of each row is SplitMix64 (Steele et al. 2014), which can start anywhere.
    """

    def __init__(self, batch: Tensor, positions: Tensor | None = None) -> None:
        """With `positions`, repeats of a row get draws of their own, as an unbiased mean needs."""
        rows = batch.cpu().contiguous().numpy().reshape(len(batch), -1)
        keys = np.array([zlib.crc32(row) for row in rows], np.uint64)
        if positions is not None:
            salt = positions.numpy().astype(np.uint64) << np.uint64(32)
            salt[np.unique(keys, return_index=True)[1]] = 0
            keys |= salt
        self.keys = _scramble(keys)[:, None]
        self.drawn = 0

    def uniform(self, shape: Shape, device: torch.device) -> Tensor:
        count = math.prod(shape[1:])
        counters = np.arange(self.drawn, self.drawn + count, dtype=np.uint64)
        self.drawn += count
        bits = _scramble(self.keys + counters * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(41)
        # Centres of 2²³ cells: exact in float32, and never 0 or 1.
        return (
            torch.from_numpy(bits.view(np.int64))
            .float()
            .add_(0.5)
            .div_(2**23)
            .view(shape)
            .to(device)
        )

    def normal(self, shape: Shape, device: torch.device) -> Tensor:
        return probit(self.uniform(shape, device))


def probit(p: Tensor) -> Tensor:
    """The standard normal's quantile function."""
    return torch.erfinv(2 * p - 1) * math.sqrt(2)


def normal_log_density(z: Tensor) -> Tensor:
    """log N(z; 0, I) over the last axis."""
    return -0.5 * (z.square().sum(-1) + z.shape[-1] * math.log(2 * math.pi))


def _scramble(state: np.ndarray) -> np.ndarray:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return state ^ (state >> np.uint64(31))

"""8-bit images, which models see as values in [0, 1]."""

import math
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from zoo_core.data.space import (
    Space,
    channels_first,
    channels_last,
    chunks,
    grid_shape,
    user_layout,
)
from zoo_core.errors import ZooError

# Above this share of nearly black or nearly white pixels, binarizing loses little.
INK_ON_PAPER = 0.85


class Images(Space):
    kind: ClassVar[str] = "images"
    levels: ClassVar[int] = 256

    likelihood: str = "logistic"

    @classmethod
    def describe(cls, array: np.ndarray) -> Self:
        space = cls(shape=grid_shape(array))
        sample = space.pack(array[:: max(1, len(array) * space.size // 2**21)], "the data")
        extreme = np.mean((sample < 32) | (sample >= 224))
        is_ink = space.shape[0] == 1 and extreme > INK_ON_PAPER
        return cls(shape=space.shape, likelihood="bernoulli" if is_ink else "logistic")

    @staticmethod
    def holds(array: np.ndarray) -> bool:
        """Whether the array is 8-bit images, as they are or divided by 255."""
        if array.ndim < 3:
            return False
        if array.dtype == np.uint8:
            return True
        scale = _scale_to_bytes(array)
        return scale is not None and all(
            np.abs(chunk * scale - np.rint(chunk * scale)).max() < 1e-3 for chunk in chunks(array)
        )

    def pack(self, array: np.ndarray, source: str) -> np.ndarray:
        array = channels_last(array, self.shape, source)
        if array.dtype == np.uint8:
            return array
        scale = _scale_to_bytes(array)
        if scale is None:
            raise ZooError(
                f"{source} has values from {array.min():g} to {array.max():g}, "
                "but the model takes pixels from 0 to 255, or floats from 0 to 1"
            )
        return np.concatenate([np.rint(chunk * scale).astype(np.uint8) for chunk in chunks(array)])

    def to_model(self, stored: Tensor) -> Tensor:
        return channels_first(stored).float().div_(255)

    def to_user(self, x: Tensor) -> np.ndarray:
        return user_layout((x * 255).round_().clamp_(0, 255).to(torch.uint8))

    @property
    def is_quantized(self) -> bool:
        return True

    def dequantize(self, x: Tensor, uniform: Tensor | float) -> Tensor:
        return (x * 255 + uniform) / 256

    def quantize(self, x: Tensor) -> Tensor:
        return (x * 256).floor().clamp(0, 255) / 255

    @property
    def log_unit(self) -> float:
        return -self.size * math.log(256)


def _scale_to_bytes(array: np.ndarray) -> np.float32 | None:
    low, high = array.min(), array.max()
    if low < 0 or high > 255:
        return None
    return np.float32(255 if high <= 1 and array.dtype.kind in "fb" else 1)

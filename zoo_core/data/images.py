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

DARK, BRIGHT = 32, 224
# Above this share of dark or bright pixels, binarizing loses little.
INK_ON_PAPER = 0.85


class Images(Space):
    kind: ClassVar[str] = "images"
    levels: ClassVar[int] = 256

    likelihood: str = "logistic"
    binary: bool = False
    """Whether the training data was zeros and ones, so that a whole 1 means white."""

    @classmethod
    def describe(cls, array: np.ndarray) -> Self:
        binary = array.dtype.kind in "iu" and bool(array.max() == 1)
        space = cls(shape=grid_shape(array), binary=binary)
        sample = space.pack(array[:: max(1, len(array) * space.size // 2**21)], "the data")
        dark, bright = np.mean(sample < DARK), np.mean(sample >= BRIGHT)
        is_ink = space.shape[0] == 1 and dark + bright > INK_ON_PAPER and min(dark, bright) > 0.005
        return space.model_copy(update={"likelihood": "bernoulli"}) if is_ink else space

    @staticmethod
    def holds(array: np.ndarray) -> bool:
        """Whether the array is 8-bit images, as they are or divided by 255.

        A grid of small counts, such as 0 to 16, isn't: as pixels it would be all but black.
        """
        if array.ndim < 3 or array.min() < 0 or not (high := array.max()) <= 255 or 1 < high < DARK:
            return False
        scale = np.float32(255 if high <= 1 else 1)
        return array.dtype.kind != "f" or all(
            np.abs(chunk * scale - np.rint(chunk * scale)).max() < 1e-3 for chunk in chunks(array)
        )

    def pack(self, array: np.ndarray, source: str) -> np.ndarray:
        array = channels_last(array, self.shape, source)
        if array.dtype == np.uint8 and not self.binary:
            return array
        low, high = array.min(), array.max()
        if low < 0 or high > 255:
            raise ZooError(
                f"{source} has values from {low:g} to {high:g}, "
                "but the model takes pixels from 0 to 255, or floats from 0 to 1"
            )
        scale = np.float32(255 if high <= 1 and (self.binary or array.dtype.kind in "fb") else 1)
        stored = np.empty(array.shape, np.uint8)
        for chunk, target in zip(chunks(array), chunks(stored), strict=True):
            target[:] = np.rint(chunk * scale)
        return stored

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

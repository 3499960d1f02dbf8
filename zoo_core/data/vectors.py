"""Real numbers, as vectors or on a grid, which models see standardised."""

from functools import lru_cache
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import PositiveFloat, model_validator
from torch import Tensor

from zoo_core.data.space import (
    Space,
    channels_first,
    channels_last,
    chunks,
    grid_shape,
    user_layout,
)


class Vectors(Space):
    """The statistics have one entry for each column, or for each channel of a grid.

    Without them, the numbers are taken as they are.
    """

    kind: ClassVar[str] = "vectors"

    mean: tuple[float, ...] = ()
    scale: tuple[PositiveFloat, ...] = ()
    whole: tuple[bool, ...] = ()
    """Columns of whole numbers, which are dequantised on the way in and rounded on the way out."""
    constant: tuple[bool, ...] = ()

    @model_validator(mode="after")
    def _one_entry_each(self) -> Self:
        lengths = {len(values) for values in (self.mean, self.scale, self.whole, self.constant)}
        if lengths not in ({0}, {self.shape[0]}):
            raise ValueError(f"the statistics must have {self.shape[0]} entries each")
        return self

    @classmethod
    def describe(cls, array: np.ndarray) -> Self:
        shape = grid_shape(array) if array.ndim > 2 else (array[0].size,)
        array = channels_last(array, shape, "the data")
        # Moments about the first row, so that a large offset costs no precision.
        origin = array[0].reshape(-1, shape[0])[0].astype(np.float64)
        total, squares, whole = np.zeros(shape[0]), np.zeros(shape[0]), np.ones(shape[0], bool)
        for chunk in chunks(array):
            rows = chunk.reshape(-1, shape[0]).astype(np.float64)
            whole &= (rows == np.rint(rows)).all(0)
            rows -= origin
            total += rows.sum(0)
            squares += np.square(rows).sum(0)
        count = array.size // shape[0]
        variance = np.maximum(squares / count - (total / count) ** 2, 0)
        constant = squares == 0
        # A constant has no density, so it too is spread over a unit cell, of variance 1/12.
        scale = np.sqrt(variance + (whole | constant) / 12)
        return cls(
            shape=shape,
            mean=(origin + total / count).tolist(),
            scale=scale.tolist(),
            whole=whole.tolist(),
            constant=constant.tolist(),
        )

    def pack(self, array: np.ndarray, source: str) -> np.ndarray:
        return channels_last(array, self.shape, source)

    def to_model(self, stored: Tensor) -> Tensor:
        if self.mean:
            # Subtracted in float64 where there is one, or timestamps would lose their digits.
            dtype = torch.float32 if stored.is_mps else torch.float64
            mean, scale = _on_device((self.mean, self.scale), stored.device, dtype)
            stored = (stored.to(dtype) - mean) / scale
        return channels_first(stored.float())

    def to_user(self, x: Tensor) -> np.ndarray:
        values = user_layout(x).astype(np.float64)
        if not self.mean:
            return values
        values = values * self.scale + self.mean
        values = np.where(self.whole, np.rint(values) + 0.0, values)
        return np.where(self.constant, self.mean, values)

    @property
    def is_quantized(self) -> bool:
        return any(self.whole) or any(self.constant)

    def dequantize(self, x: Tensor, uniform: Tensor | float) -> Tensor:
        if not self.is_quantized:
            return x
        columns = (self.whole, self.constant, self.scale)
        whole, constant, scale = _on_device(columns, x.device, x.dtype)
        cell = whole.maximum(constant) / scale
        return x + (uniform - 0.5) * cell.view(-1, *[1] * (x.ndim - 2))

    @property
    def log_unit(self) -> float:
        return -float(np.log(self.scale).sum()) * (self.size // self.shape[0])


@lru_cache(maxsize=64)
def _on_device(
    rows: tuple[tuple[float, ...], ...], device: torch.device, dtype: torch.dtype
) -> Tensor:
    """Cached because a copy from the host would stall each step, and can't join a CUDA graph."""
    with torch.inference_mode(False):
        return torch.tensor(rows, dtype=dtype, device=device)

"""The description of a kind of example, which is saved beside the weights."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator
from torch import Tensor

from zoo_core.errors import ZooError, unknown

MAX_DIMENSIONS = 2**20
MAX_CLASSES = 10_000


class Space(BaseModel):
    """Converts between the user's units and a model's, and says how to model them.

    An example has three forms: the user's array; the *stored* array that `pack` makes of it,
    compact and often the same memory; and the float tensor that `to_model` makes of a batch.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: ClassVar[str]
    levels: ClassVar[int | None] = None
    """How many values an element can take, if the model sees them evenly spaced over [0, 1]."""

    shape: tuple[PositiveInt, ...] = Field(min_length=1, max_length=3)
    """One example as the model sees it: (D,) or (C, H, W)."""
    likelihood: str = "gaussian"
    classes: tuple[str, ...] = ()
    class_counts: tuple[PositiveInt, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.shape) == 2:
            raise ValueError("a shape is (features,) or (channels, height, width)")
        if self.class_counts and len(self.class_counts) != len(self.classes):
            raise ValueError("there must be one count for each class")
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_grid(self) -> bool:
        """Whether convolutions make sense."""
        return len(self.shape) == 3 and min(self.shape[1:]) >= 4

    @abstractmethod
    def pack(self, array: np.ndarray, source: str) -> np.ndarray:
        """Check the user's examples, and give their stored form."""

    @abstractmethod
    def to_model(self, stored: Tensor) -> Tensor:
        """A stored batch in the model's units."""

    @abstractmethod
    def to_user(self, x: Tensor) -> np.ndarray:
        """A model's output in the user's units."""

    @property
    @abstractmethod
    def is_quantized(self) -> bool:
        """Whether a density model needs `dequantize`."""

    @abstractmethod
    def dequantize(self, x: Tensor, uniform: Tensor | float) -> Tensor:
        """Spread each discrete value over its cell, where a density can be fitted to it."""

    def quantize(self, x: Tensor) -> Tensor:
        """Undo `dequantize`, as far as `to_user` doesn't."""
        return x

    @property
    @abstractmethod
    def log_unit(self) -> float:
        """Log volume, in the model's units, of one unit cell of the user's.

        Adding it to the log-density of a dequantised example gives the user's log-likelihood.
        """

    def with_classes(self, labels: np.ndarray | None) -> Self:
        if labels is None:
            return self
        values, counts = np.unique(labels, return_counts=True)
        if len(values) > MAX_CLASSES:
            raise ZooError(f"the labels have {len(values):,} classes; the limit is {MAX_CLASSES:,}")
        names = tuple(_class_name(value) for value in values)
        return self.model_copy(update={"classes": names, "class_counts": tuple(counts.tolist())})

    def class_indices(self, labels: object) -> np.ndarray:
        """The position of each label among the classes. Letter case matters only when it must."""
        positions = {name.casefold(): index for index, name in enumerate(self.classes)}
        positions |= {name: index for index, name in enumerate(self.classes)}
        values, inverse = np.unique(np.asarray(labels), return_inverse=True)
        found = []
        for name in map(_class_name, values):
            position = positions.get(name, positions.get(name.casefold()))
            if position is None:
                raise unknown("label", name, self.classes)
            found.append(position)
        return np.array(found, dtype=np.int64)[inverse.reshape(-1)]

    def __str__(self) -> str:
        return f"{'×'.join(map(str, self.shape))} {self.kind}"


def _class_name(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """A few megabytes of rows at a time, so that a memory-mapped array is never copied whole."""
    rows = max(1, 2**20 // array[0].size)
    return (array[start : start + rows] for start in range(0, len(array), rows))


def grid_shape(array: np.ndarray) -> tuple[int, int, int]:
    """(C, H, W) of N×H×W, N×H×W×C or N×C×H×W data. The channels are the shorter outer axis."""
    if array.ndim == 3:
        return 1, array.shape[1], array.shape[2]
    _, first, middle, last = array.shape
    return (first, middle, last) if first < last else (last, first, middle)


def channels_last(array: np.ndarray, shape: tuple[int, ...], source: str) -> np.ndarray:
    """A view of `array` as N×H×W×C, or N×D, whichever way round the user had it."""
    if len(shape) == 1:
        stored: tuple[int, ...] = shape
        if array.ndim == 1:
            array = array[:, None] if shape == (1,) else array[None]
    else:
        stored = (*shape[1:], shape[0])
        if array.shape[1:] != stored and array.shape[1:] == shape:
            array = np.moveaxis(array, 1, -1)
        elif shape[0] == 1 and array.shape[1:] == shape[1:]:
            array = array[..., None]
        elif array.shape == stored or (shape[0] == 1 and array.shape == shape[1:]):
            array = array.reshape(1, *stored)
    if array.shape[1:] != stored:
        wanted = "×".join(map(str, stored[:2] if stored[2:] == (1,) else stored))
        raise ZooError(f"{source} has shape {array.shape}, but the model takes N×{wanted}")
    return array


def channels_first(stored: Tensor) -> Tensor:
    return stored.permute(0, 3, 1, 2) if stored.ndim == 4 else stored


def user_layout(x: Tensor) -> np.ndarray:
    """N×D, N×H×W or N×H×W×C."""
    return (x.permute(0, 2, 3, 1).squeeze(3) if x.ndim == 4 else x).cpu().numpy()

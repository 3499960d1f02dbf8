"""Examples in their stored form, indexed as tensors."""

import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from zoo_core.data.space import chunks
from zoo_core.errors import ZooError

MAX_VALIDATION = 2000
Batch = tuple[Tensor, Tensor | None]


@dataclass(frozen=True)
class Examples:
    """The chosen `rows` of an array. Splits share the array, which may be memory-mapped."""

    stored: Tensor
    labels: Tensor | None
    rows: Tensor

    @classmethod
    def of(cls, stored: np.ndarray, labels: np.ndarray | None = None) -> Self:
        if min(stored.strides) < 0 or not stored.dtype.isnative or stored.itemsize > 8:
            stored = stored.astype(np.uint8 if stored.dtype == np.uint8 else np.float64)
        with warnings.catch_warnings():
            # Torch warns of read-only arrays, and we only read.
            warnings.simplefilter("ignore", UserWarning)
            tensor = torch.from_numpy(stored)
        classes = None if labels is None else torch.from_numpy(labels)
        return cls(tensor, classes, torch.arange(len(stored)))

    def __len__(self) -> int:
        return len(self.rows)

    def head(self, count: int | None) -> Self:
        return replace(self, rows=self.rows[:count])

    def split(self, share: float, seed: int) -> tuple[Self, Self]:
        """Shuffle, and hold out a share for validation."""
        if len(self) < 2:
            raise ZooError("training needs at least 2 examples, since one is held out")
        held = min(max(1, round(share * len(self))), MAX_VALIDATION, len(self) - 1)
        rows = self.shuffled(seed)
        return replace(self, rows=rows[held:]), replace(self, rows=rows[:held])

    def shuffled(self, *seed: int) -> Tensor:
        order = np.random.default_rng(seed).permutation(len(self))
        return self.rows[torch.from_numpy(order).to(self.rows.device)]

    def near(self, device: torch.device) -> Self:
        """On the GPU if it leaves room to train. Otherwise batches stream from the host."""
        if device.type != "cuda" or self.stored.nbytes > torch.cuda.mem_get_info(device)[0] // 4:
            return self
        labels = None if self.labels is None else self.labels.to(device)
        return type(self)(self.stored.to(device), labels, self.rows.to(device))

    def take(self, rows: Tensor, device: torch.device) -> Batch:
        def fetch(source: Tensor) -> Tensor:
            batch = source.index_select(0, rows)
            if device.type == "cuda" and not batch.is_cuda:
                return batch.pin_memory().to(device, non_blocking=True)
            if device.type == "mps" and batch.dtype == torch.float64:
                batch = batch.float()
            return batch.to(device)

        return fetch(self.stored), None if self.labels is None else fetch(self.labels)

    def batches(self, size: int, device: torch.device) -> Iterator[Batch]:
        return (self.take(rows, device) for rows in self.rows.split(size))

    def fingerprint(self) -> str:
        """Changes when the data does, so that a run isn't resumed on other data."""
        checksum = 0
        for tensor in (self.stored, self.labels):
            for chunk in () if tensor is None else chunks(tensor.numpy()):
                checksum = zlib.crc32(np.ascontiguousarray(chunk).data, checksum)
        return f"{len(self)}-{checksum:08x}"

"""From a dataset's name, a file or an object in memory to checked arrays."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from zoo_core.data.images import Images
from zoo_core.data.picture_files import PICTURE_SUFFIXES, read_picture
from zoo_core.data.space import MAX_DIMENSIONS, Space, chunks
from zoo_core.data.vectors import Vectors
from zoo_core.errors import ZooError, one_line, unknown
from zoo_core.registry import registry

EXAMPLE_KEYS = ("x", "images", "data")
LABEL_KEYS = ("y", "labels", "label")


class Source(NamedTuple):
    """Examples in the user's units."""

    name: str
    x: np.ndarray
    labels: Any = None
    is_split: bool = False
    """Whether the data came divided into training and test examples."""

    def classes(self) -> np.ndarray | None:
        """The labels, checked only now: most models never look at them."""
        if self.labels is None:
            return None
        array, count = _to_numpy(self.labels), len(self.x)
        if array.shape not in ((count,), (count, 1)):
            raise ZooError(f"{self.name} has {count:,} examples, but labels of shape {array.shape}")
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise ZooError(f"{self.name} has no label for example {np.isnan(array).argmax()}")
        return (array.astype(str) if array.dtype == object else array).reshape(count)

    def describe(self) -> Space:
        kind = Images if Images.holds(self.x) else Vectors
        return kind.describe(self.x)


def is_named(data: object) -> bool:
    return isinstance(data, str) and data.lower() in registry().names("dataset")


def read(data: Any, split: str, label: str | None = None, space: Space | None = None) -> Source:
    """Read the "train" or "test" examples of `data`, or all of it if it isn't split.

    `label` names the labels. With a `space`, the data is for a trained model: a picture file is
    fitted to it, and labels that are missing are left for the caller to supply.
    """
    if is_named(data):
        if label and space is None and label.lower() not in (*LABEL_KEYS, "class"):
            raise unknown(f"label column of {data}", label, ["label"])
        x, labels = registry().load("dataset", data.lower())(split)
        source = Source(data.lower(), x, labels, is_split=True)
    elif isinstance(data, str | os.PathLike):
        source = _read_file(Path(data).expanduser(), split, label, space)
    elif isinstance(data, torch.utils.data.Dataset):
        source = _read_dataset(data)
    elif isinstance(data, tuple) and len(data) == 2:
        source = Source("the array", *data)
    else:
        source = Source("the array", data)
    return source._replace(x=numbers(source.x, source.name))


def numbers(values: Any, name: str) -> np.ndarray:
    """`values` as a non-empty array of finite numbers."""
    try:
        array = _to_numpy(values)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ZooError(f"{name} isn't an array of numbers: {one_line(error)}") from error
    if array.dtype.kind not in "biuf":
        raise ZooError(f"{name} holds {array.dtype} values, not real numbers")
    if array.size == 0 or not 1 <= array.ndim <= 4:
        raise ZooError(f"{name} has shape {array.shape}; examples are N×D, N×H×W or N×H×W×C")
    if array[0].size > MAX_DIMENSIONS:
        raise ZooError(
            f"{name} has {array[0].size:,} values in an example; the limit is {MAX_DIMENSIONS:,}"
        )
    start = 0
    for chunk in chunks(array) if array.dtype.kind == "f" else ():
        if not np.isfinite(chunk).all():
            row, *place = np.argwhere(~np.isfinite(chunk))[0].tolist()
            raise ZooError(f"{name} has {chunk[row, *place]} at index {[start + row, *place]}")
        start += len(chunk)
    return array


def _to_numpy(values: Any) -> np.ndarray:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _read_dataset(dataset: Any) -> Source:
    streams = isinstance(dataset, torch.utils.data.IterableDataset)
    items = list(dataset) if streams else [dataset[index] for index in range(len(dataset))]
    items = [item if isinstance(item, tuple | list) else (item,) for item in items]
    columns = [[_to_numpy(value) for value in column] for column in zip(*items, strict=True)]
    return Source("the dataset", *(columns[:2] or [[]]))  # type: ignore[arg-type]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:  # A damaged file raises anything from zlib.error to TokenError.
        raise ZooError(f"can't read {path}: {one_line(error):.160}") from error


def _read_file(path: Path, split: str, label: str | None, space: Space | None) -> Source:
    if not path.exists():
        datasets = ", ".join(registry().names("dataset"))
        raise ZooError(
            f"{str(path)!r} is neither a file nor a dataset; the datasets are: {datasets}"
        )
    suffix = path.suffix.lower()
    with _reading(path):
        if suffix == ".npz":
            with np.load(path) as archive:
                return _read_archive(archive, str(path), split, label, strict=space is None)
        if suffix == ".npy":
            return Source(str(path), np.lib.format.open_memmap(path, mode="r"))
        if suffix in PICTURE_SUFFIXES and isinstance(space, Images):
            return Source(str(path), read_picture(path, space.shape)[None])
    raise ZooError(f"can't read {path} as data; give an .npy or .npz file, or a dataset's name")


def _read_archive(archive: Any, name: str, split: str, label: str | None, strict: bool) -> Source:
    keys = {key.lower(): key for key in archive.files}

    def find(stems: tuple[str, ...], part: str | None) -> str | None:
        spellings = ("{0}_{1}", "{1}_{0}") if part else ("{0}",)
        wanted = (form.format(stem.lower(), part) for stem in stems for form in spellings)
        return next((keys[key] for key in wanted if key in keys), None)

    part = next((part for part in (split, None, "train") if find(EXAMPLE_KEYS, part)), None)
    examples = find(EXAMPLE_KEYS, part) or (archive.files[0] if len(keys) == 1 else None)
    if examples is None:
        raise ZooError(f"{name} holds {', '.join(archive.files)}; name the examples x or x_train")
    labels = find((label,) if label else LABEL_KEYS, part)
    if label and labels is None and strict:
        raise unknown(f"label array of {name}", label, (k for k in archive.files if k != examples))
    is_split = part is not None and find(EXAMPLE_KEYS, "test") is not None
    return Source(name, archive[examples], archive[labels] if labels else None, is_split)

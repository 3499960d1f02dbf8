"""The datasets that have names. Each takes "train" or "test" and returns (examples, labels)."""

import os
import socket
import sys
from contextlib import redirect_stdout
from importlib.resources import files
from pathlib import Path

import numpy as np
import platformdirs

from zoo_core.errors import ZooError, one_line

Labelled = tuple[np.ndarray, np.ndarray]
IDX_FILES = "{train,t10k}-images-idx3-ubyte and {train,t10k}-labels-idx1-ubyte, uncompressed,"
DOWNLOAD_TIMEOUT = 20


def data_root() -> Path:
    return Path(os.environ.get("ZOO_DATA") or platformdirs.user_cache_dir("zoo")).expanduser()


def mnist_mini(split: str) -> Labelled:
    with (files("zoo_core.data") / "mnist_mini.npz").open("rb") as file, np.load(file) as arrays:
        return arrays[f"x_{split}"], arrays[f"y_{split}"]


def mnist(split: str) -> Labelled:
    return _from_torchvision("MNIST", split, "MNIST/raw", IDX_FILES)


def fashion_mnist(split: str) -> Labelled:
    return _from_torchvision("FashionMNIST", split, "FashionMNIST/raw", IDX_FILES)


def cifar10(split: str) -> Labelled:
    batches = "data_batch_1 to data_batch_5, test_batch and batches.meta"
    return _from_torchvision("CIFAR10", split, "cifar-10-batches-py", batches)


def moons(split: str) -> Labelled:
    count, seed = (10_000, 0) if split == "train" else (2000, 1)
    random = np.random.default_rng(seed)
    angle, lower = random.uniform(0, np.pi, count), random.integers(2, size=count)
    upper = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    points = np.where(lower[:, None], [1, 0.5] - upper, upper)
    return (points + random.normal(0, 0.08, points.shape)).astype(np.float32), lower


def _from_torchvision(name: str, split: str, folder: str, expected: str) -> Labelled:
    from torchvision import datasets  # Takes a second, which other data shouldn't pay.

    root = data_root()
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT)  # Torchvision sets none, and can hang offline.
    try:
        with redirect_stdout(sys.stderr):
            dataset = getattr(datasets, name)(root, train=split == "train", download=True)
    except Exception as error:  # A cut file raises anything from struct.error to EOFError.
        raise ZooError(
            f"can't download or read {name} ({one_line(error):.160}). Put {expected} in "
            f"{root / folder}, or delete that folder to download again; ZOO_DATA moves it"
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
    return np.asarray(dataset.data), np.asarray(dataset.targets)

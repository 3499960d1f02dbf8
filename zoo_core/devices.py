"""Choosing a device, and the arithmetic that runs on it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from zoo_core.errors import ZooError, unknown


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device. "auto" prefers CUDA, then MPS, then the CPU."""
    wanted = str(name).lower()
    if wanted == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cuda"] * bool(gpus) + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    present += [f"cuda:{index}" for index in range(gpus)]
    if wanted == "auto":
        return torch.device(present[0])
    if wanted not in present:
        raise unknown("or unavailable device", str(name), ["auto", *present])
    return torch.device(wanted)


@contextmanager
def tensor_float_32(allowed: bool) -> Iterator[None]:
    """CUDA's faster 19-bit products: fine for training, not for a reported likelihood."""
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


@contextmanager
def exact_products(device: torch.device) -> Iterator[None]:
    """For a product inside a bijection, which neither mixed precision nor TF32 may round."""
    no_tf32 = tensor_float_32(False) if device.type == "cuda" else nullcontext()
    with torch.autocast(device.type, enabled=False), no_tf32:
        yield


@contextmanager
def retained_memory() -> Iterator[None]:
    """Keep freed memory for the next step, where glibc would hand it back and fault it in again.

    That is a fifth of a large model's step. Afterwards the limits are where glibc's own
    adjustment ends up, which can't be switched on again.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
    libc.mallopt(mmap_threshold, 32 * 2**20)
    libc.mallopt(trim_threshold, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(trim_threshold, 64 * 2**20)
        libc.malloc_trim(0)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn running out of memory into an error that says what to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA has an exception type for this; the CPU and MPS say it in the text.
        signs = ("out of memory", "can't allocate memory", "not enough memory")
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in signs):
            raise ZooError(f"out of memory; {advice}") from error
        raise

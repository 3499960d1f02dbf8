"""Running a model over any number of examples, in memory that grows only with the output."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from zoo_core.devices import memory_advice, tensor_float_32
from zoo_core.nn import Model


@contextmanager
def inference(model: Model) -> Iterator[None]:
    """Full precision, no gradients, and no layer that looks at the rest of the batch."""
    was_training = model.training
    model.eval()
    advice = "ask for fewer examples, or use --device cpu"
    try:
        with torch.no_grad(), tensor_float_32(False), memory_advice(advice):
            yield
    finally:
        model.train(was_training)


def gather(parts: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Concatenate `count` rows without ever holding them twice."""
    whole, start = np.empty(0), 0
    for part in parts:
        if not start:
            whole = np.empty((count, *part.shape[1:]), part.dtype)
        whole[start : start + len(part)] = part
        start += len(part)
    return whole

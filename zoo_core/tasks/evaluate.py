"""Test figures that are the same on every call and say how they were measured."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from zoo_core.data import Examples
from zoo_core.errors import ZooError
from zoo_core.nn import Model, Terms
from zoo_core.nn.noise import RowNoise

DEFAULT_SAMPLES = 100
MAX_SAMPLES = 100_000
# A latent is active when its mean varies this much over the data (Burda et al. 2016).
ACTIVE_VARIANCE = 0.01


def measure(
    model: Model, examples: Examples, samples: int, for_mean: bool = False
) -> Iterator[Terms]:
    """Each example's figures, a batch at a time. Equal examples agree, unless `for_mean`."""
    if not 1 <= samples <= MAX_SAMPLES:
        raise ZooError(f"samples must be from 1 to {MAX_SAMPLES:,}, not {samples:,}")
    for rows in examples.rows.split(model.batch_size()):
        stored, y = examples.take(rows, model.device)
        # Keyed by value, so that the same numbers in another dtype get the same noise.
        noise = RowNoise(
            stored if model.space.levels else stored.float(), rows if for_mean else None
        )
        yield model.measure(model.space.to_model(stored), y, noise, samples)


class Moments:
    """A running mean and variance, in float64."""

    def __init__(self) -> None:
        self.count = 0
        self.total = self.squares = np.zeros(())

    def add(self, batch: torch.Tensor) -> None:
        values = batch.cpu().numpy().astype(np.float64)
        self.count += len(values)
        self.total = self.total + values.sum(0)
        self.squares = self.squares + np.square(values).sum(0)

    def mean(self) -> np.ndarray:
        return self.total / self.count

    def variance(self) -> np.ndarray:
        spread = np.maximum(self.squares - self.total * self.mean(), 0)
        return spread / max(1, self.count - 1)


def evaluate(model: Model, examples: Examples, samples: int) -> dict[str, Any]:
    moments: dict[str, Moments] = {}
    start = 0
    for terms in measure(model, examples, samples, for_mean=True):
        for name, values in terms.items():
            if not values.isfinite().all():
                row = int(examples.rows[start + int((~values.isfinite()).nonzero()[0, 0])])
                raise ZooError(f"the {name} of example {row} isn't finite, so there is no mean")
            moments.setdefault(name, Moments()).add(values)
        start += len(values)
    code = moments.pop("code", None)
    figures: dict[str, Any] = {name: float(each.mean()) for name, each in moments.items()}
    headline = next(iter(moments))
    error = math.sqrt(moments[headline].variance() / len(examples))
    if model.counts_bits:
        nats_per_bit_per_dim = model.space.size * math.log(2)
        figures = {"bits_per_dim": figures["nll"] / nats_per_bit_per_dim, **figures}
        headline, error = "bits_per_dim", error / nats_per_bit_per_dim
    if code is not None:
        figures["active_units"] = int((code.variance() > ACTIVE_VARIANCE).sum())
    return {
        "examples": len(examples),
        **figures,
        "standard_error": error if len(examples) > 1 else None,
        "protocol": f"{model.protocol(samples)}; standard_error is that of {headline}",
    }

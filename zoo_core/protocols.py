"""What a model can do. Commands ask for one of these, never for a model's name or class.

Throughout, `x` is a batch in the model's units (pixels in [0, 1] as N×C×H×W, or standardised
vectors), `z` is N×latent, and `y` is what a conditional model is given: class indices, or real
features.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from torch import Tensor

    from zoo_core.nn.noise import Noise
    from zoo_core.training.job import Job, Outcome


@runtime_checkable
class Encoder(Protocol):
    def encode(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """The code of each example, with no randomness."""


@runtime_checkable
class Decoder(Protocol):
    def decode(self, z: Tensor, y: Tensor | None = None) -> Tensor:
        """The example that each code stands for."""


@runtime_checkable
class Sampler(Protocol):
    def sample(
        self, n: int, y: Tensor | None = None, temperature: float = 1.0, noise: Noise = ...
    ) -> Tensor:
        """New examples. The temperature scales the latent noise."""


@runtime_checkable
class MixtureSampler(Protocol):
    def sample_mixture(
        self, n: int, y: Tensor | None = None, temperature: float = 1.0, noise: Noise = ...
    ) -> Tensor:
        """New examples, from a mixture fitted to the training data's codes."""


@runtime_checkable
class Flow(Protocol):
    """A bijection between continuous data and a standard normal."""

    def to_latent(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """z, and log |det ∂z/∂x| for each example."""

    def from_latent(self, z: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """x, and log |det ∂x/∂z| for each example."""

    def log_prob(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """The exact log-density of each example, in nats."""


@runtime_checkable
class Trainer(Protocol):
    def fit(self, job: Job) -> Outcome:
        """Train `job.model` in place, and leave the best weights in it."""

"""The base class of everything in the zoo."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from zoo_core.data import Space
from zoo_core.data.examples import Batch
from zoo_core.errors import ZooError
from zoo_core.nn.noise import FRESH, Noise
from zoo_core.options import Preset, Settings

Terms = dict[str, Tensor]
"""Named quantities, each with one value for each example."""


class Model(nn.Module):
    """A subclass takes the space and then its options, as typed arguments, and defines `loss`."""

    presets: ClassVar[Mapping[str, Preset]] = {}
    conditional = False
    """Whether the model must be given each example's class."""
    batch_elements = 2**18
    """About how many numbers make an efficient batch outside training, on a CPU."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        """The options and recipe that suit this data, where they differ from the declared ones."""
        return {}

    @classmethod
    def complete(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Spell out whatever the options leave to defaults elsewhere, before they are stored."""
        return options

    def initialize(self, x: Tensor, y: Tensor | None = None) -> None:
        """Set weights from a sample of the data. Called once before training, never on loading."""

    def loss(
        self,
        x: Tensor,
        y: Tensor | None = None,
        progress: Tensor | float = 1.0,
        noise: Noise = FRESH,
    ) -> Terms:
        """The objective under the key "loss", beside any parts worth recording.

        `progress` runs from 0 to 1 over training. So that a CUDA graph can hold the step, call no
        `.item()` here and branch on no tensor's value.
        """
        raise NotImplementedError

    def finalize(self, batches: Iterable[Batch]) -> None:
        """Fit whatever depends on the final weights. Called once after training."""

    def measure(self, x: Tensor, y: Tensor | None, noise: Noise, samples: int) -> Terms:
        """The test figures of each example. "nll" is minus its log-likelihood in user units."""
        return self.loss(x, y, noise=noise)

    def protocol(self, samples: int) -> str:
        """How `measure` gets its figures, in a sentence that a paper could quote."""
        return "the training loss"

    @property
    def counts_bits(self) -> bool:
        """Whether "nll" is a code length for the 8-bit pixels, and so converts to bits/dim."""
        return False

    def diagnose(self, figures: Mapping[str, Any]) -> str | None:
        """What the test figures show to have gone wrong, and what to try."""
        return None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def batch_size(self) -> int:
        """Examples to handle at once outside training: what fits a CPU's cache, or fills a GPU."""
        elements = self.batch_elements * (1 if self.device.type == "cpu" else 16)
        return max(1, min(elements // self.space.size, elements // 64))

    def class_count(self) -> int:
        """The width of the one-hot input: 0 unless the model is conditional."""
        if self.conditional and not self.space.classes:
            raise ZooError("a conditional model needs a space with classes")
        return len(self.space.classes) if self.conditional else 0

    def context(self, y: Tensor | None, width: int) -> Tensor | None:
        """What networks are conditioned on: real features as they are, classes one-hot."""
        if not width:
            return None
        if y is None:
            raise ZooError("this model is conditional, so it needs y")
        if y.is_floating_point():
            return y
        # Unlike F.one_hot, this never waits for the device to check the range.
        return (y[:, None] == torch.arange(width, device=y.device)).to(
            next(self.parameters()).dtype
        )

"""Distributions p(x | z) over each element, given a decoder's output.

The output is N×K×P×D: K codes for each of N examples, P parameters for each of D elements.
"""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_core.data import Space
from zoo_core.errors import ZooError
from zoo_core.nn.noise import Noise

# Keeps the density bounded on elements that never vary.
MIN_LOG_SCALE = -7.0


class Likelihood(nn.Module):
    per_element: ClassVar[int] = 1
    description: str

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space
        # Starting from the data's mean saves the first few hundred steps.
        self.offset = nn.Buffer(torch.zeros(self.per_element, space.size))

    def initialize(self, x: Tensor) -> None:
        self.offset[0] = x.mean(0)

    def nll(self, output: Tensor, x: Tensor) -> Tensor:
        """−log p(x | z) as N×K, for x as N×1×D."""
        raise NotImplementedError

    def mean(self, output: Tensor) -> Tensor:
        return output[:, :, 0] + self.offset[0]

    def sample(self, output: Tensor, noise: Noise) -> Tensor:
        """For pixels this is the mean, since independent noise on each only hides the picture."""
        return self.mean(output)

    def require_pixels(self, name: str) -> None:
        if not self.space.levels:
            raise ZooError(
                f"the {name} likelihood is for 8-bit images, not {self.space}; "
                "choose from: gaussian, laplace"
            )


class Bernoulli(Likelihood):
    description = "Bernoulli"

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.require_pixels("bernoulli")

    def initialize(self, x: Tensor) -> None:
        self.offset[0] = x.mean(0).logit(eps=1e-3)

    def nll(self, output: Tensor, x: Tensor) -> Tensor:
        logits = output.squeeze(2) + self.offset
        return F.binary_cross_entropy_with_logits(
            logits, x.expand_as(logits), reduction="none"
        ).sum(2)

    def mean(self, output: Tensor) -> Tensor:
        return super().mean(output).sigmoid()


class Logistic(Likelihood):
    """A logistic's mass in 256 bins, the tails in the outer two (Kingma et al. 2016)."""

    per_element = 2
    description = "discretised logistic"

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.require_pixels("logistic")

    def initialize(self, x: Tensor) -> None:
        super().initialize(x)
        self.offset[1] = (x.std(0, correction=0) / 2 + 0.02).log()

    def nll(self, output: Tensor, x: Tensor) -> Tensor:
        mean, log_scale = (output + self.offset).unbind(2)
        sharpness = (-log_scale.clamp(MIN_LOG_SCALE, 3)).exp()
        centre, half = (x - mean) * sharpness, sharpness / 510
        # σ(a) − σ(b) = σ(a) σ(−b) (1 − e^(b−a)), and no factor loses precision in the tails.
        below, above = (x < 0.999).to(x.dtype), (x > 0.001).to(x.dtype)
        log_mass = (
            below * F.logsigmoid(centre + half)
            + above * F.logsigmoid(half - centre)
            + below * above * (-torch.expm1(-2 * half)).log()
        )
        return -log_mass.sum(2)

    def mean(self, output: Tensor) -> Tensor:
        return super().mean(output).clamp(0, 1)


class Gaussian(Likelihood):
    """One scale for each column or channel: learned, unless a fixed one is given."""

    description = "Gaussian"

    def __init__(self, space: Space, scale: float | None = None) -> None:
        super().__init__(space)
        start = torch.full(space.shape[:1], math.log(scale or (0.15 if space.levels else 0.3)))
        self.log_scale = nn.Parameter(start) if scale is None else nn.Buffer(start)

    def log_scales(self) -> Tensor:
        repeats = self.space.size // self.space.shape[0]
        return self.log_scale.clamp(min=MIN_LOG_SCALE)[:, None].expand(-1, repeats).flatten()

    def nll(self, output: Tensor, x: Tensor) -> Tensor:
        log_scales = self.log_scales()
        return self.standard_nll((x - self.mean(output)) / log_scales.exp()) + log_scales.sum()

    def sample(self, output: Tensor, noise: Noise) -> Tensor:
        mean = self.mean(output)
        if self.space.levels:
            return mean
        return mean + self.log_scales().exp() * self.standard_sample(mean, noise)

    def standard_nll(self, error: Tensor) -> Tensor:
        return 0.5 * (error.square().sum(2) + error.shape[2] * math.log(2 * math.pi))

    def standard_sample(self, like: Tensor, noise: Noise) -> Tensor:
        return noise.normal(like.shape, like.device)


class Laplace(Gaussian):
    description = "Laplace"

    def standard_nll(self, error: Tensor) -> Tensor:
        return error.abs().sum(2) + error.shape[2] * math.log(2)

    def standard_sample(self, like: Tensor, noise: Noise) -> Tensor:
        signed = 2 * noise.uniform(like.shape, like.device) - 1
        return -signed.sign() * torch.log1p(-signed.abs().clamp(max=1 - 1e-7))


def make_likelihood(name: str, space: Space, scale: float | None, from_user: bool) -> Likelihood:
    if name == "auto":
        # A decoder of the user's own gives one number for each element; a logistic needs two.
        name = "gaussian" if from_user and space.likelihood == "logistic" else space.likelihood
    if name in ("gaussian", "laplace"):
        return (Gaussian if name == "gaussian" else Laplace)(space, scale)
    return (Bernoulli if name == "bernoulli" else Logistic)(space)

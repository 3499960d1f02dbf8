"""The variational autoencoder (Kingma and Welling 2014), for the plugins that offer one.

    −log p(x) ≤ E_q[−log p(x|z)] + KL(q(z|x) ‖ p(z))

Both terms are summed over an example's elements, so β = 1 is the true bound.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from zoo_core.data import Space, Vectors
from zoo_core.errors import ZooError, unknown
from zoo_core.nn import autoencoder as shared
from zoo_core.nn.likelihoods import Bernoulli, Gaussian, Logistic, make_likelihood
from zoo_core.nn.model import Terms
from zoo_core.nn.noise import FRESH, Noise, normal_log_density
from zoo_core.options import Count, Preset, Settings, construct, doc, resolve
from zoo_core.protocols import Flow
from zoo_core.recipe import TEXTBOOK
from zoo_core.registry import registry

NORMAL = "normal"
MLP = Preset(
    "the textbook 784-400-20",
    TEXTBOOK
    | {"backbone": "dense", "hidden": (400,), "latent": 20, "activation": "relu"}
    | {"binarize": False, "kl_warmup": 0.0, "lr": 1e-3, "epochs": 10},
    on_pixels={"likelihood": "bernoulli"},
)
MNIST = Preset(
    "deep residual networks, for a GPU",
    {"backbone": "residual", "channels": (48, 96), "blocks": 3, "hidden": (), "latent": 32}
    | {"kl_warmup": 0.05, "batch_size": 128, "lr": 2e-3, "weight_decay": 0.05, "time": "4m30s"},
)


class VariationalAutoencoder(shared.Autoencoder):
    def __init__(
        self,
        space: Space,
        latent: shared.Latent = 32,
        backbone: shared.Backbone = "dense",
        hidden: shared.Hidden = (512, 512),
        channels: shared.Channels = (32, 64),
        blocks: shared.Blocks = 1,
        activation: shared.ActivationName = "silu",
        likelihood: shared.LikelihoodName = "auto",
        scale: Annotated[
            float | None, doc("fixed scale of a gaussian or laplace; none learns it", gt=0)
        ] = None,
        binarize: Annotated[bool, doc("train a bernoulli on freshly binarized pixels")] = True,
        beta: Annotated[float, doc("weight of the KL term", ge=0)] = 1.0,
        kl_warmup: Annotated[float, doc("share of the run over which β rises", ge=0, le=1)] = 0.0,
        free_bits: Annotated[float, doc("nats of KL in each latent that cost nothing", ge=0)] = 0.0,
        importance_samples: Annotated[Count, doc("above 1, the importance-weighted bound")] = 1,
        prior: Annotated[str, doc("normal, or the name of a flow")] = NORMAL,
        prior_options: Annotated[dict[str, Any] | None, doc("that flow's options")] = None,
        posterior: Annotated[str, doc("normal, or the name of a flow, such as iaf")] = NORMAL,
        posterior_options: Annotated[dict[str, Any] | None, doc("that flow's options")] = None,
        components: shared.Components = 10,
        *,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
    ) -> None:
        observed = make_likelihood(likelihood, space, scale, from_user=decoder is not None)
        classes = len(space.classes) if self.conditional else 0
        networks = shared.make_networks(
            space, (2 * latent, latent), observed.per_element, classes,
            backbone, hidden, channels, blocks, activation,
        )  # fmt: skip
        super().__init__(space, networks, (encoder, decoder), observed, latent, components)
        self.binarize, self.beta, self.kl_warmup = binarize, beta, kl_warmup
        self.free_bits, self.importance_samples = free_bits, importance_samples
        self.prior = _latent_flow(prior, prior_options, latent, context=0)
        self.posterior = _latent_flow(posterior, posterior_options, latent, context=2 * latent)
        self.has_closed_kl = self.prior is None and self.posterior is None
        if free_bits and (importance_samples > 1 or not self.has_closed_kl):
            raise ZooError(
                "free_bits needs each latent's own KL, so no flow and no importance_samples"
            )

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        latent = 64 if space.is_grid and space.shape[0] > 1 else min(32, space.size)
        return {**shared.suggest_networks(space), "latent": latent, "kl_warmup": 0.15}

    @classmethod
    def complete(cls, options: dict[str, Any]) -> dict[str, Any]:
        latent = options["latent"]
        for role, context in (("prior", 0), ("posterior", 2 * latent)):
            if options[role] != NORMAL:
                given = options[f"{role}_options"]
                options[f"{role}_options"] = _flow_options(options[role], given, latent, context)
        return options

    def gaussian(self, x: Tensor, y: Tensor | None) -> Tensor:
        """The posterior's means and log-variances, side by side."""
        return self.run_encoder(x, y, 2 * self.latent)

    def reparameterize(
        self, mean: Tensor, log_var: Tensor, count: int, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        """N×count draws from the Gaussian, and the standard noise that made them."""
        epsilon = noise.normal((len(mean), count, self.latent), mean.device)
        return torch.addcmul(mean, (log_var / 2).exp(), epsilon), epsilon

    def draw(self, gaussian: Tensor, count: int, noise: Noise) -> tuple[Tensor, Tensor]:
        """N×count codes from q(z|x), and log q(z|x) − log p(z) of each."""
        mean, log_var = gaussian[:, None].chunk(2, dim=2)
        z, epsilon = self.reparameterize(mean, log_var, count, noise)
        z = z.flatten(0, 1)
        log_q = (normal_log_density(epsilon) - log_var.sum(2) / 2).flatten()
        if self.posterior is not None:
            context = gaussian[:, None].expand(-1, count, -1).flatten(0, 1)
            z, log_det = self.posterior.from_latent(z, context)
            log_q = log_q - log_det
        log_p = normal_log_density(z) if self.prior is None else self.prior.log_prob(z)
        return z.unflatten(0, (-1, count)), (log_q - log_p).view(-1, count)

    def closed_kl(self, mean: Tensor, log_var: Tensor) -> Tensor:
        """The KL of each latent from a standard normal."""
        return torch.addcmul(log_var.expm1() - log_var, mean, mean) / 2

    def observe(self, x: Tensor, noise: Noise, binarize: bool) -> Tensor:
        """The data that the likelihood is a distribution over."""
        if isinstance(self.likelihood, Bernoulli) and binarize:
            return (x - noise.uniform(x.shape, x.device)).ceil_()
        if not self.space.levels and self.space.is_quantized:
            return self.space.dequantize(x, noise.uniform(x.shape, x.device))
        return x

    def loss(
        self,
        x: Tensor,
        y: Tensor | None = None,
        progress: Tensor | float = 1.0,
        noise: Noise = FRESH,
    ) -> Terms:
        x = self.observe(x, noise, self.binarize)
        gaussian = self.gaussian(x, y)
        beta: Tensor | float = self.beta
        if self.kl_warmup:
            beta = beta * torch.as_tensor(progress / self.kl_warmup).clamp(max=1)
        if self.has_closed_kl and self.importance_samples == 1:
            mean, log_var = gaussian[:, None].chunk(2, dim=2)
            z, _ = self.reparameterize(mean, log_var, 1, noise)
            reconstruction, each = (
                self.reconstruction(x, z, y).squeeze(1),
                self.closed_kl(mean, log_var),
            )
            kl = each.sum((1, 2))
            penalty = each.clamp(min=self.free_bits).sum((1, 2)) if self.free_bits else kl
            return {
                "loss": reconstruction + beta * penalty,
                "reconstruction": reconstruction,
                "kl": kl,
            }
        z, log_ratio = self.draw(gaussian, self.importance_samples, noise)
        reconstruction = self.reconstruction(x, z, y)
        return {
            "loss": -_log_mean_exp(-reconstruction - beta * log_ratio),  # Burda et al. 2016
            "reconstruction": reconstruction.mean(1),
            "kl": log_ratio.mean(1),
        }

    def measure(self, x: Tensor, y: Tensor | None, noise: Noise, samples: int) -> Terms:
        loss = self.loss(x, y, noise=noise)["loss"]
        x = self.observe(x, noise, binarize=True)
        gaussian = self.gaussian(x, y)
        # No more codes are decoded at once than in a plain batch, however many are asked for.
        chunk = max(1, self.batch_size() // len(x))
        reconstruction, log_ratio = x.new_empty(2, len(x), samples)
        for start in range(0, samples, chunk):
            part = slice(start, start + chunk)
            z, log_ratio[:, part] = self.draw(gaussian, min(chunk, samples - start), noise)
            reconstruction[:, part] = self.reconstruction(x, z, y)
        if not self.space.levels:
            reconstruction -= self.space.log_unit
        kl = (
            self.closed_kl(*gaussian.chunk(2, 1)).sum(1)
            if self.has_closed_kl
            else log_ratio.mean(1)
        )
        return {
            "nll": -_log_mean_exp(-reconstruction - log_ratio),
            "neg_elbo": reconstruction.mean(1) + kl,
            "reconstruction": reconstruction.mean(1),
            "kl": kl,
            "loss": loss,
            "code": self.code(gaussian),
        }

    def protocol(self, samples: int) -> str:
        if isinstance(self.likelihood, Bernoulli):
            data = "dynamically binarized pixels (fixed seed)"
            data += "" if self.binarize else ", though loss is on grey pixels as in training"
        elif isinstance(self.likelihood, Gaussian):
            data = "pixels in [0, 1], as a density" if self.space.levels else "the data's own units"
        else:
            data = "8-bit pixels"
        given = " given the class" if self.conditional else ""
        return (
            f"nats per example{given}; {self.likelihood.description} likelihood of {data}; "
            f"nll from {samples:,} importance samples; neg_elbo at β = 1"
        )

    @property
    def counts_bits(self) -> bool:
        return isinstance(self.likelihood, Logistic)

    def diagnose(self, figures: Mapping[str, Any]) -> str | None:
        if figures["active_units"] and figures["kl"] > 0.1:
            return None
        return (
            f"the posterior has collapsed (KL {figures['kl']:.3f} nats, {figures['active_units']} "
            f"of {self.latent} latents active), so the decoder ignores the code; "
            "try a lower beta, or kl_warmup=0.3, or free_bits=0.5"
        )

    def code(self, gaussian: Tensor) -> Tensor:
        mean = gaussian[:, : self.latent]
        return mean if self.posterior is None else self.posterior.from_latent(mean, gaussian)[0]

    def encode(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        return self.code(self.gaussian(x, y))

    def generate(self, z: Tensor, y: Tensor | None, noise: Noise) -> Tensor:
        output = self.run_decoder(z[:, None], y)
        return self.likelihood.sample(output, noise).reshape(-1, *self.space.shape)

    def sample(
        self, n: int, y: Tensor | None = None, temperature: float = 1.0, noise: Noise = FRESH
    ) -> Tensor:
        z = temperature * noise.normal((n, self.latent), self.device)
        return self.generate(z if self.prior is None else self.prior.from_latent(z)[0], y, noise)


def _log_mean_exp(values: Tensor) -> Tensor:
    return values.logsumexp(1) - math.log(values.shape[1])


def _flow_options(name: str, given: Settings | None, latent: int, context: int) -> dict[str, Any]:
    if name not in registry().names("model") or not issubclass(
        registry().load("model", name), Flow
    ):
        flows = [other for other in registry().names("model") if _is_flow(other)]
        raise unknown("flow", name, [NORMAL, *flows])
    needed = {"context": context} if context else {}
    return resolve(registry().load("model", name), Vectors(shape=(latent,)), given or {}, needed)[0]


def _is_flow(name: str) -> bool:
    try:
        return issubclass(registry().load("model", name), Flow)
    except ZooError:
        return False


def _latent_flow(name: str, given: Settings | None, latent: int, context: int) -> Any:
    if name == NORMAL:
        return None
    options = _flow_options(name, given, latent, context)
    return construct(registry().load("model", name), Vectors(shape=(latent,)), options, {})

"""Likelihoods against closed forms and integrals."""

import math

import numpy as np
import pytest
import torch
from helpers import FLOWS, disturb, small
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import distributions, nn

import zoo_core
from zoo_core.data import Examples, Images, Vectors
from zoo_core.nn.elementwise import Spline
from zoo_core.nn.likelihoods import make_likelihood
from zoo_core.nn.noise import Noise, RowNoise
from zoo_core.nn.pixels import Equalize
from zoo_core.tasks.batches import inference
from zoo_core.tasks.evaluate import evaluate


def figures(model, array, samples=1):
    with inference(model):
        return evaluate(model, Examples.of(model.space.pack(array, "test")), samples)


@pytest.mark.parametrize("name", FLOWS)
def test_density_in_users_units_integrates_to_one(name):
    points = zoo_core.data.named.moons("test")[0] * [30, 0.1] + [500, 0]
    flow = zoo_core.train(name, points, steps=40, lr=0.01, quiet=True, **small(name))
    x, y = np.meshgrid(np.linspace(350, 680, 250), np.linspace(-0.4, 0.45, 250))
    density = np.exp(flow.log_prob(np.stack([x.ravel(), y.ravel()], 1)))
    assert density.sum() * (330 / 249) * (0.85 / 249) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("pixels", ["histogram", "logit"])
@pytest.mark.parametrize("name", ["nsf", "maf"])
def test_pixel_probabilities_sum_to_one(name, pixels):
    random = np.random.default_rng(0)
    images = random.choice([0, 0, 0, 0, 255, 255, 17, 100, 101, 200], (500, 1, 1)).astype(np.uint8)
    model = zoo_core.build(name, Images.describe(images), pixels=pixels, **small(name))
    model.initialize(torch.from_numpy(images)[:, None] / 255)
    disturb(model, 0.03).double()
    # Finer towards the edges of each cell, where the density can peak.
    edges = torch.special.ndtr(torch.linspace(-5, 5, 401).double())
    x = model.space.dequantize(
        torch.arange(256.0).double()[:, None] / 255, (edges[1:] + edges[:-1]) / 2
    )
    likelihood = (model.log_prob(x.view(-1, 1, 1, 1)) + model.space.log_unit).exp().view(256, -1)
    # What falls outside [0, 1] is lost to the model, so a reported likelihood is never too high.
    ends = model.to_latent(torch.tensor([0.0, 1.0]).double().view(2, 1, 1, 1))[0]
    inside = torch.special.ndtr(ends).diff(dim=0).item()
    assert (likelihood @ edges.diff()).sum().item() == pytest.approx(inside, abs=0.005)
    assert inside > 0.95


@pytest.mark.parametrize("name", FLOWS)
def test_uniform_noise_costs_eight_bits(name):
    noise = np.random.default_rng(0).integers(0, 256, (3000, 4, 4), np.uint8)
    flow = zoo_core.train(name, noise[:2000], steps=10, lr=1e-4, quiet=True, **small(name))
    found = flow.evaluate(noise[2000:])
    assert 8 - 3 * found["standard_error"] < found["bits_per_dim"] < 8.05


def test_bits_per_dim_of_a_normal_in_logit_space(digits):
    model = zoo_core.build("maf", Images.describe(digits[0]), pixels="logit", **small("maf"))
    stored = torch.from_numpy(digits[0])
    x = (stored.flatten(1).double() + RowNoise(stored).uniform((200, 196), "cpu")) / 256
    pixels = distributions.TransformedDistribution(
        distributions.Normal(0.0, 1.0),
        [
            distributions.SigmoidTransform(),
            distributions.AffineTransform(-1e-6 / (1 - 2e-6), 1 / (1 - 2e-6)),
        ],
    )
    bits = 8 - pixels.log_prob(x).mean(1) / math.log(2)
    found = figures(model, digits[0])
    assert found["bits_per_dim"] == pytest.approx(bits.mean().item(), rel=1e-4)
    assert found["standard_error"] == pytest.approx(bits.std().item() / 200**0.5, rel=1e-2)


@pytest.mark.parametrize("posterior", ["normal", "iaf"])
def test_importance_sampling_finds_a_linear_gaussian_likelihood(posterior):
    torch.manual_seed(0)
    decoder, encoder, scale = nn.Linear(2, 5), nn.Linear(5, 4), 0.5
    weight, bias = decoder.weight.detach(), decoder.bias.detach()
    covariance = (torch.eye(2) + weight.T @ weight / scale**2).inverse()
    with torch.no_grad():  # The true posterior's mean, but too wide, so the bound is loose.
        gain = covariance @ weight.T / scale**2
        encoder.weight.copy_(torch.cat([gain, torch.zeros(2, 5)]))
        encoder.bias.copy_(torch.cat([-gain @ bias, (3 * covariance.diag()).log()]))
    space = Vectors(shape=(5,), mean=(7,) * 5, scale=(3,) * 5, whole=(0,) * 5, constant=(0,) * 5)
    model = zoo_core.build(
        "vae", space, latent=2, scale=scale, beta=4, encoder=encoder, decoder=decoder,
        posterior=posterior, posterior_options={"layers": 1, "hidden": 4, "transform": "affine"},
    )  # fmt: skip
    if model.posterior is not None:
        disturb(model.posterior, 0.1)
    truth = distributions.MultivariateNormal(
        7 + 3 * bias, 9 * (weight @ weight.T + scale**2 * torch.eye(5))
    )
    x = truth.sample((100,))
    found = figures(model, x.numpy(), samples=5000)
    assert found["nll"] == pytest.approx(-truth.log_prob(x).mean().item(), abs=0.01)
    assert found["neg_elbo"] > found["nll"] + 0.5
    assert found["neg_elbo"] == pytest.approx(found["reconstruction"] + found["kl"])


def test_flow_prior_gives_the_likelihood_of_quadrature():
    torch.manual_seed(0)
    model = zoo_core.build("vae", Vectors(shape=(3,)), latent=1, hidden=8, scale=1.0, prior="nsf")
    disturb(model.prior, 0.05)
    x, z = torch.randn(20, 3), torch.linspace(-8, 8, 4001)[:, None]
    joint = distributions.Normal(model.decode(z), 1).log_prob(x[:, None]).sum(
        2
    ) + model.prior.log_prob(z)
    truth = -(joint.logsumexp(1) + math.log(16 / 4000)).mean().item()
    assert figures(model, x.numpy(), samples=3000)["nll"] == pytest.approx(truth, abs=0.02)


def test_vae_terms_are_sums_and_options_do_what_they_say():
    x = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))

    def terms(progress=1.0, **options):
        torch.manual_seed(0)
        model = zoo_core.build("vae", Vectors(shape=(4,)), latent=3, **options)
        return model, model.loss(x, None, torch.tensor(progress), RowNoise(x))

    model, plain = terms()
    mean, log_var = model.encoder(x).chunk(2, 1)
    posterior = distributions.Normal(mean, (log_var / 2).exp())
    kl = distributions.kl_divergence(posterior, distributions.Normal(0, 1)).sum(1)
    torch.testing.assert_close(plain["kl"], kl)
    error = plain["reconstruction"]
    torch.testing.assert_close(terms(beta=4)[1]["loss"], error + 4 * kl)
    torch.testing.assert_close(terms(0.1, beta=4, kl_warmup=0.4)[1]["loss"], error + kl)
    torch.testing.assert_close(terms(free_bits=2)[1]["loss"], error + 6)
    weighted = terms(importance_samples=50)[1]
    assert (weighted["loss"] < weighted["reconstruction"] + weighted["kl"]).all()


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("gaussian", lambda mean: distributions.Normal(mean, 0.2)),
        ("laplace", lambda mean: distributions.Laplace(mean, 0.2)),
        ("bernoulli", lambda logits: distributions.Bernoulli(logits=logits)),
    ],
)
def test_likelihoods_match_torch(name, truth):
    likelihood = make_likelihood(name, Images(shape=(2, 3, 1)), 0.2, False)
    output, x = torch.randn(4, 5, 1, 6), torch.rand(4, 1, 6).round()
    torch.testing.assert_close(
        likelihood.nll(output, x), -truth(output[:, :, 0]).log_prob(x).sum(2)
    )


@pytest.mark.parametrize(("name", "deviation"), [("gaussian", 0.2), ("laplace", 0.2 * 2**0.5)])
def test_vector_samples_have_the_likelihoods_spread(name, deviation):
    likelihood = make_likelihood(name, Vectors(shape=(1,)), 0.2, False)
    drawn = likelihood.sample(torch.zeros(40_000, 1, 1, 1), Noise(torch.Generator()))
    assert drawn.std().item() == pytest.approx(deviation, rel=0.03)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.floats(-2, 3), st.floats(-9, 5))
def test_discretised_logistic_sums_to_one(mean, log_scale):
    likelihood = make_likelihood("logistic", Images(shape=(1, 1, 1)), None, False)
    output = torch.tensor([mean, log_scale]).view(1, 1, 2, 1)
    mass = (-likelihood.nll(output, torch.arange(256).view(-1, 1, 1) / 255)).exp()
    assert mass.sum().item() == pytest.approx(1, abs=1e-3)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(0, 10_000), st.integers(2, 20), st.sampled_from([0.1, 3.0, 30.0, 1000.0]))
def test_spline_is_finite_and_increasing_whatever_its_parameters(seed, bins, spread):
    spline = Spline(bins)
    parameters = spread * torch.randn(1, spline.per_element, 1, generator=torch.manual_seed(seed))
    x = torch.cat([torch.linspace(-5, 5, 1001), torch.tensor([-4.0, 4.0, 1e20])]).sort().values
    for direction in (spline.forward, spline.inverse):
        y, log_slope = direction(x[None], parameters.expand(-1, -1, len(x)))
        assert y.isfinite().all() and log_slope.isfinite().all()
        assert y.diff().min() > -1e-4


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.sampled_from([0, 0.05, 0.5, 1]), st.sampled_from([0, 0.2, 1]), st.integers(0, 255))
def test_equalize_is_continuous_and_keeps_every_level(black, white, grey):
    levels = torch.tensor([0] * int(100 * black) + [255] * int(100 * white) + [grey] * 20)
    layer = Equalize(1, 256)
    layer.initialize((levels.view(-1, 1, 1, 1) + 0.5) / 256)
    middles = (torch.arange(256.0).view(-1, 1, 1, 1) + 0.5) / 256
    torch.testing.assert_close(layer.inverse(layer(middles)[0])[0], middles, rtol=0, atol=1e-4)
    edges = torch.arange(1, 256).double().view(-1, 1, 1, 1) / 256
    layer.double()
    torch.testing.assert_close(layer(edges - 1e-12)[0], layer(edges)[0], rtol=0, atol=1e-4)


def test_row_noise_is_normal_and_independent():
    noise = RowNoise(torch.arange(2000)[:, None]).normal((2000, 50), "cpu").numpy()
    assert abs(noise.mean()) < 0.01 and abs(noise.std() - 1) < 0.01
    assert np.abs(np.corrcoef(noise.T) - np.eye(50)).max() < 0.1
    assert abs(np.mean(noise[1:] * noise[:-1])) < 0.01


@pytest.mark.parametrize("temperature", [0, 1.5])
@pytest.mark.parametrize("transform", ["affine", "spline"])
@pytest.mark.parametrize("name", FLOWS)
def test_sampling_stays_finite_with_wild_weights(name, transform, temperature):
    options = small(name) | {"layers": 6, "transform": transform}
    flow = disturb(zoo_core.build(name, Vectors(shape=(30,)), **options), 1.0)
    with torch.no_grad():
        assert flow.sample(200, None, temperature, Noise(torch.Generator())).isfinite().all()


def test_repeated_rows_give_the_true_mean():
    coins = np.random.default_rng(0).integers(0, 2, (20_000, 1))
    space = Vectors.describe(coins)
    found = figures(zoo_core.build("maf", space, **small("maf")), coins)
    # A new flow is the normal with the dequantised data's own mean and variance.
    truth = math.log(2 * math.pi * math.e * space.scale[0] ** 2) / 2
    assert found["nll"] == pytest.approx(truth, abs=3 * found["standard_error"])

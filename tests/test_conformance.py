"""Registering a model tests it."""

from functools import cache

import pytest
import torch
from helpers import FLOWS, MODELS, small

import zoo_core
from zoo_core import testing
from zoo_core.data import Images, Vectors
from zoo_core.registry import registry

SHAPES = [(1, 7, 5), (3, 4, 6), (2, 1, 5), (5,), (1,)]
SMALL_FLOW = {"layers": 2, "hidden": 8}
VARIANTS = [
    *((name, shape, {}) for name in MODELS for shape in SHAPES),
    *((name, shape, {"conditional": True}) for name in FLOWS for shape in [(1, 5, 4), (4,)]),
    *((name, (1, 4, 4), {"pixels": "logit"}) for name in ["realnvp", "maf"]),
    *((name, (1, 4, 5), {"backbone": "dense", "layers": 3}) for name in ["glow", "nsf", "realnvp"]),
    *(
        (name, (9,), {"transform": transform, "hidden": hidden})
        for name in ["maf", "iaf"]
        for transform in ["affine", "spline"]
        for hidden in [(), (5,), (20, 7, 12)]
    ),
    *((name, (130,), {"hidden": (128, 140), "groups": 13}) for name in ["maf", "iaf"]),
    *(
        (name, (3, 7, 5), {"backbone": kind})
        for name in ["ae", "cvae"]
        for kind in ["dense", "conv"]
    ),
    *(("vae", (1, 5, 5), {"likelihood": kind}) for kind in ["bernoulli", "gaussian", "laplace"]),
    ("vae", (4,), {"beta": 4, "free_bits": 0.01}),
    ("cvae", (4,), {"importance_samples": 3}),
    *(("vae", (4,), {"prior": flow, "prior_options": SMALL_FLOW}) for flow in FLOWS),
    *(("cvae", (4,), {"posterior": flow, "posterior_options": SMALL_FLOW}) for flow in FLOWS),
]


@cache
def case(index):
    name, shape, settings = VARIANTS[index]
    return testing.Case.of(name, shape, **small(name) | settings)


@pytest.mark.parametrize("check", testing.CHECKS)
@pytest.mark.parametrize("index", range(len(VARIANTS)), ids=lambda index: str(VARIANTS[index]))
def test_conforms(index, check):
    check(case(index))


@pytest.mark.parametrize("shape", [(1, 27, 31), (3, 32, 32)])
@pytest.mark.parametrize("name", MODELS)
def test_defaults_take_any_image(name, shape):
    testing.check_shapes(testing.Case.of(name, shape))


PRESETS = [(name, key) for name in MODELS for key in registry().load("model", name).presets]


@pytest.mark.parametrize(("name", "preset"), PRESETS)
def test_presets_build(name, preset):
    space = Images(shape=(1, 8, 9), classes=("a", "b"))
    model = zoo_core.build(name, space, preset)
    assert model.loss(torch.rand(2, 1, 8, 9), torch.tensor([0, 1]))["loss"].isfinite().all()


@pytest.mark.parametrize("name", [name for name, preset in PRESETS if preset == "mlp"])
def test_dense_presets_take_vectors(name):
    model = zoo_core.build(name, Vectors(shape=(3,), classes=("a", "b")), "mlp")
    assert model.loss(torch.randn(2, 3), torch.tensor([0, 1]))["loss"].isfinite().all()


@pytest.mark.parametrize("name", [name for name, preset in PRESETS if preset == "mnist"])
def test_mnist_presets_fit_their_budget(name):
    space = Images(shape=(1, 28, 28), likelihood="bernoulli", classes=tuple("0123456789"))
    stored = zoo_core.build(name, space, "mnist").state_dict().values()
    assert sum(tensor.numel() for tensor in stored) <= 2_500_000


def wrong_log_det(model):
    honest = type(model).to_latent
    return "to_latent", lambda self, x, y=None: (1.1 * honest(self, x, y)[0], honest(self, x, y)[1])


def batch_statistics(model):
    return "encode", lambda self, x, y=None: x - x.mean(0)


def reads_a_value(model):
    return "loss", lambda self, x, *rest: {"loss": x.sum(1) * x.sum().item()}


def detached(model):
    honest = type(model).log_prob
    return (
        "log_prob",
        lambda self, x, y=None: (honest(self, x, y) + honest(self, x, y).detach()) / 2,
    )


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (wrong_log_det, testing.check_log_determinant),
        (wrong_log_det, testing.check_inverse),
        (batch_statistics, testing.check_batch_independence),
        (reads_a_value, testing.check_no_host_sync),
        (detached, testing.check_gradients),
    ],
)
def test_checks_catch_faults(fault, check, monkeypatch):
    faulty = testing.Case.of("realnvp", (4,), **small("realnvp"))
    monkeypatch.setattr(type(faulty.model), *fault(faulty.model))
    with pytest.raises(AssertionError):
        check(faulty)

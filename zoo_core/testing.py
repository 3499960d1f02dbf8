"""Conformance checks for any model. In a plugin's tests:

    @pytest.mark.parametrize("check", zoo_core.testing.CHECKS)
    def test_conforms(check):
        check(zoo_core.testing.Case.of("my-model", hidden=16))

Each check raises AssertionError, and passes over a capability that the model doesn't claim.
"""

import copy
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from zoo_core import checkpoint
from zoo_core.api.plan import Request, make_plan
from zoo_core.nn.noise import Noise, RowNoise, normal_log_density
from zoo_core.options import construct
from zoo_core.protocols import Decoder, Encoder, Flow, Sampler

EXAMPLES = 5


@dataclass
class Case:
    """A model with every weight disturbed, since a new flow is the identity, and a batch for it."""

    model: Any
    config: checkpoint.Config
    x: Tensor
    y: Tensor | None

    @classmethod
    def of(cls, name: str, shape: tuple[int, ...] = (1, 6, 5), **settings: Any) -> Self:
        """`shape` is (C, H, W) for 8-bit images, or (D,) for vectors."""
        random = np.random.default_rng(0)
        if len(shape) == 3:
            data: np.ndarray = random.integers(0, 256, (64, *shape[1:], shape[0]), np.uint8)
            data[random.random(data.shape) < 0.5] = 0
        else:
            data = random.normal(3, 2, (64, *shape))
        request = Request(name, (data, np.arange(64) % 3), settings)
        plan = make_plan(request, None)
        stored, y = plan.examples.take(plan.examples.rows, torch.device("cpu"))
        x = plan.space.to_model(stored)
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.manual_seed(0)
            model = construct(
                plan.model_class, plan.space, plan.config.options, plan.networks
            ).eval()
            model.initialize(x, y)
            for weights in model.parameters():
                fan_in = weights.shape[1:].numel() if weights.ndim > 1 else 9
                weights.add_(0.2 * torch.randn_like(weights) / max(fan_in, 4) ** 0.5)
            model.finalize([(x, y)])
        return cls(model, plan.config, x[:EXAMPLES], None if y is None else y[:EXAMPLES])

    def outputs(self, rows: slice = slice(None)) -> dict[str, Tensor]:
        x, y = self.x[rows], None if self.y is None else self.y[rows]
        with torch.no_grad():
            outputs = dict(self.model.measure(x, y, RowNoise(x), 3))
            if isinstance(self.model, Encoder):
                outputs["encoded"] = self.model.encode(x, y)
                if isinstance(self.model, Decoder):
                    outputs["decoded"] = self.model.decode(outputs["encoded"], y)
        return outputs

    def continuous(self) -> tuple[Any, Tensor]:
        """The flow and its dequantised input, in float64."""
        noise = RowNoise(self.x).uniform(self.x.shape, self.x.device).double()
        x = self.model.space.dequantize(self.x.double(), 0.1 + 0.8 * noise)
        return copy.deepcopy(self.model).double(), x


def check_shapes(case: Case) -> None:
    """Losses are per example, codes are N×latent, and outputs have the data's shape."""
    terms, outputs = case.model.loss(case.x, case.y), case.outputs()
    assert "loss" in terms, 'the objective belongs under the key "loss"'
    for name, values in terms.items():
        assert values.shape == (EXAMPLES,), f"{name} must have one value for each example"
    if "encoded" in outputs:
        assert outputs["encoded"].shape == (EXAMPLES, case.model.latent), "codes are N×latent"
    if isinstance(case.model, Sampler):
        outputs["sampled"] = case.model.sample(EXAMPLES, case.y, 1.0, Noise(torch.Generator()))
    for name in outputs.keys() & {"decoded", "sampled"}:
        assert outputs[name].shape == case.x.shape, f"{name} examples must have the data's shape"
    for name, values in (terms | outputs).items():
        assert values.isfinite().all(), f"{name} isn't finite"


def check_gradients(case: Case) -> None:
    """Every parameter gets a gradient, and it agrees with finite differences."""
    model = copy.deepcopy(case.model).double()
    named = {name: p for name, p in model.named_parameters() if p.requires_grad and p.numel()}

    def loss() -> Tensor:
        return model.loss(case.x.double(), case.y, 1.0, RowNoise(case.x))["loss"].sum()

    loss().backward()
    for name, weights in named.items():
        assert weights.grad is not None, f"{name} gets no gradient"
    generator, step, losses = torch.Generator().manual_seed(0), 1e-8, []
    direction = [(p, torch.randn(p.shape, generator=generator).double()) for p in named.values()]
    with torch.no_grad():
        for distance in (step, -2 * step):
            for weights, change in direction:
                weights += distance * change
            losses.append(loss())
    slope = sum((weights.grad * change).sum() for weights, change in direction)
    assert_close(slope, (losses[0] - losses[1]) / (2 * step), rtol=1e-3, atol=1e-3)


def check_save_and_reload(case: Case) -> None:
    """A checkpoint holds everything that the outputs depend on."""
    networks = {name: copy.deepcopy(getattr(case.model, name)) for name in case.config.own_networks}
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.save(Path(folder), case.config, case.model.state_dict())
        model, config = checkpoint.load(Path(folder), networks)
    assert_close(Case(model, config, case.x, case.y).outputs(), case.outputs(), rtol=0, atol=0)


def check_batch_independence(case: Case) -> None:
    """An example gets the same result alone as in a batch."""
    together = case.outputs()
    for rows in (slice(0, 1), slice(EXAMPLES - 1, EXAMPLES)):
        expected = {name: values[rows] for name, values in together.items()}
        assert_close(case.outputs(rows), expected, rtol=1e-4, atol=1e-3)


def check_no_host_sync(case: Case) -> None:
    """The loss runs on tensors that have no values, so a CUDA graph can hold it."""
    model = copy.deepcopy(case.model).train()
    model.loss(case.x, case.y)  # Caches fill on a first, real call.
    try:
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            x, y = (t if t is None else mode.from_tensor(t) for t in (case.x, case.y))
            model.loss(x, y, torch.ones(()) * torch.rand(()))
    except RuntimeError as error:
        raise AssertionError(f"the loss reads a tensor's value: {error}") from error


def check_inverse(case: Case) -> None:
    """`from_latent` undoes `to_latent`, with the opposite log-determinant."""
    if isinstance(case.model, Flow):
        flow, x = case.continuous()
        z, forward = flow.to_latent(x, case.y)
        back, backward = flow.from_latent(z, case.y)
        assert_close(back, x, rtol=0, atol=1e-6)
        assert_close(backward, -forward, rtol=0, atol=1e-5)


def check_log_determinant(case: Case) -> None:
    """The log-determinant, and the density made from it, are those of autograd's Jacobian."""
    if isinstance(case.model, Flow):
        flow, x = case.continuous()
        # One copy of the example for each row of its Jacobian makes it a single backward pass.
        size = x[0].numel()
        copies = x[[0] * size].requires_grad_()
        y = None if case.y is None else case.y[[0] * size]
        z, log_det = flow.to_latent(copies, y)
        (jacobian,) = torch.autograd.grad(z.trace(), copies)
        truth = jacobian.flatten(1).slogdet().logabsdet
        assert_close(log_det[0], truth, rtol=0, atol=1e-5)
        assert_close(
            flow.log_prob(copies, y)[0], normal_log_density(z[0]) + truth, rtol=0, atol=1e-5
        )


CHECKS = (
    check_shapes,
    check_gradients,
    check_save_and_reload,
    check_batch_independence,
    check_no_host_sync,
    check_inverse,
    check_log_determinant,
)

"""Skipped without a GPU. Run with `pytest tests/test_cuda.py`."""

import numpy as np
import pytest
import torch
from helpers import MODELS, small

import zoo_core
from zoo_core.registry import registry
from zoo_core.training import graph

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture
def replays(monkeypatch):
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: calls.append(replay(self)))
    return calls


def train(name, data, **settings):
    return zoo_core.train(
        name, data, epochs=3, batch_size=32, device="cuda", quiet=True, **small(name) | settings
    )


@pytest.mark.parametrize("name", MODELS)
def test_graph_replays_and_matches_plain_steps(name, digits, replays, monkeypatch):
    graphed = train(name, digits)
    assert len(replays) == 3 * 5 - graph.WARM_UP_STEPS
    monkeypatch.setattr(graph, "WARM_UP_STEPS", 10**9)
    plain = train(name, digits)
    assert graphed.history[-1]["val_loss"] == pytest.approx(plain.history[-1]["val_loss"], rel=1e-2)


@pytest.mark.parametrize("name", MODELS)
def test_figures_agree_with_the_cpu(name, digits):
    trained = train(name, digits, out="run")
    ours, theirs = trained.evaluate(digits, 3), zoo_core.load("run", "cpu").evaluate(digits, 3)
    assert ours["standard_error"] == pytest.approx(theirs["standard_error"], rel=1e-3)
    assert trained.sample(3).shape == (3, 14, 14)


@pytest.mark.parametrize("noticed", [True, False])
def test_model_that_waits_for_the_device_still_trains(noticed, points, replays, monkeypatch):
    if not noticed:  # Then it is the recording itself that fails.
        monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
    model = registry().load("model", "vae")
    loss = model.loss
    monkeypatch.setattr(
        model, "loss", lambda self, x, *a, **k: loss(self, x + 0 * x.sum().item(), *a, **k)
    )
    history = train("vae", points, kl_warmup=0).history
    assert not replays and history[-1]["loss"] < history[0]["loss"]


def test_data_too_large_for_the_device_streams(points, monkeypatch):
    resident = train("maf", points)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    np.testing.assert_allclose(
        train("maf", points).log_prob(points), resident.log_prob(points), atol=1e-3
    )

import json
import math
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import MODELS, same_weights, small
from torch import nn

import zoo_core
from zoo_core import ZooError
from zoo_core.recipe import Recipe
from zoo_core.training import loop
from zoo_core.training.optimizer import Optimizer


def train(name, data, **settings):
    return zoo_core.train(name, data, quiet=True, device="cpu", **small(name) | settings)


def history(folder):
    records = map(json.loads, Path(folder, "history.jsonl").read_text().splitlines())
    return [{**record, "seconds": None} for record in records]


@pytest.fixture
def at_step(monkeypatch):
    """Calls a function with the loop, once, after the given step."""

    def arrange(step, action):
        original, waiting = loop.Loop.train_step, [action]

        def train_step(self, rows):
            if self.at.step == step - 1 and waiting:
                waiting.pop()(self)
            original(self, rows)

        monkeypatch.setattr(loop.Loop, "train_step", train_step)

    return arrange


@pytest.mark.parametrize("name", MODELS)
def test_training_lowers_the_loss(name, digits):
    records = train(name, digits, epochs=8, batch_size=30, lr=0.02, **no_warmup(name)).history
    assert records[-1]["val_loss"] < records[0]["val_loss"]


def no_warmup(name):
    return {"kl_warmup": 0} if "kl_warmup" in zoo_core.info(name)["options"] else {}


def test_seed_decides_everything_and_leaves_the_callers_alone(digits):
    before = torch.get_rng_state()
    first, again, other = (train("vae", digits, epochs=1, seed=seed).model for seed in (1, 1, 2))
    assert same_weights(first, again) and not same_weights(first, other)
    assert torch.equal(before, torch.get_rng_state())
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", MODELS)
def test_interrupted_run_resumes_bit_for_bit(name, digits, at_step):
    settings = {"epochs": 3, "batch_size": 40}
    whole = train(name, digits, out="whole", **settings)
    at_step(7, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(name, digits, out="cut", **settings)
    cut = zoo_core.load("cut")
    assert cut.config.training["ending"] == "interrupted"
    assert cut.sample(2).shape == (2, 14, 14)
    resumed = zoo_core.train(name, digits, out="cut", resume=True, quiet=True, device="cpu")
    assert resumed.config.sha256 == whole.config.sha256
    assert history("cut") == history("whole")


def test_resume_extends_a_run_and_refuses_other_changes(points):
    train("maf", points, out="run", epochs=2)
    assert len(train("maf", points, out="run", resume=True, epochs=3).history) == 3
    saved = Path("run/model.safetensors").read_bytes()
    for data, change, reason in [
        (points, {"lr": 0.5}, "lr = 0.5"),
        (points, {"layers": 1}, "layers = 1"),
        (points + 1, {}, "data has changed"),
        (None, {}, "data in memory"),
    ]:
        with pytest.raises(ZooError, match=reason):
            train("maf", data, out="run", resume=True, **change)
    with pytest.raises(ZooError, match="run of maf"):
        train("iaf", points, out="run", resume=True)
    with pytest.raises(ZooError, match="never overwritten"):
        train("maf", points, out="run")
    assert Path("run/model.safetensors").read_bytes() == saved


def test_second_run_in_a_folder_is_refused(points, at_step):
    def intrude(_):
        with pytest.raises(ZooError, match="another run is training"):
            train("maf", points, out="run", resume=True)
        Path("intruded").touch()

    at_step(2, intrude)
    train("maf", points, out="run", epochs=1)
    assert Path("intruded").exists()


@pytest.mark.parametrize("step", [2, 8])
def test_non_finite_loss_names_its_term_and_keeps_good_weights(step, points, at_step):
    def poison(running):
        running.job.model.closed_kl = lambda mean, log_var: mean * math.nan

    at_step(step, poison)
    with pytest.raises(ZooError, match=r"'kl' became nan.*last good weights are in run"):
        train("vae", points, out="run", epochs=5, batch_size=60)
    assert np.isfinite(zoo_core.load("run").log_prob(points)).all()


@pytest.mark.parametrize("name", MODELS)
def test_huge_learning_rate_never_saves_nan(name, digits):
    try:
        train(name, digits, out="run", epochs=3, lr=1e6, batch_size=60)
    except ZooError as error:
        assert "diverged" in str(error)
    assert all(t.isfinite().all() for t in zoo_core.load("run").model.state_dict().values())


def test_early_stopping_returns_the_best_weights(points, at_step):
    good = {}

    def ruin(running):
        good.update({name: tensor.clone() for name, tensor in running.state.best.items()})
        running.job.model.decoder.rest[-1].bias.data += 50

    at_step(7, ruin)
    trained = train("ae", points, epochs=50, patience=3, batch_size=90, average=0)
    assert len(trained.history) == 5
    assert trained.config.training["best_epoch"] == 2
    assert torch.equal(trained.model.decoder.rest[-1].bias, good["decoder.rest.1.bias"])


def test_time_limit_sets_the_length(points):
    records = train("ae", points, time="0.5s", patience=0).history
    assert records[-1]["seconds"] >= 0.5
    assert all(record["seconds"] <= 0.5 for record in records[:-1])


def test_accumulation_matches_one_large_batch(points):
    large = train("maf", points, epochs=2, batch_size=90).model
    accumulated = train("maf", points, epochs=2, batch_size=30, accumulate=3).model
    torch.testing.assert_close(accumulated.state_dict(), large.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_mixed_precision_ends_near_full_precision(name, digits):
    full, mixed = (train(name, digits, epochs=1, precision=p) for p in ("fp32", "bf16"))
    assert mixed.history[0]["val_loss"] == pytest.approx(full.history[0]["val_loss"], rel=0.02)


def test_weight_average_follows_the_trained_weights(points):
    plain, averaged = (train("ae", points, steps=200, average=decay) for decay in (0, 0.98))
    assert averaged.history[-1]["loss"] == plain.history[-1]["loss"]
    assert averaged.history[-1]["val_loss"] != plain.history[-1]["val_loss"]
    assert averaged.history[-1]["val_loss"] == pytest.approx(plain.history[-1]["val_loss"], rel=0.2)


def test_last_batch_of_one_row_trains_even_with_batch_norm(points):
    encoder = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))
    trained = train("ae", points, encoder=encoder, epochs=2, batch_size=269)
    assert trained.config.training["examples"] == 270
    np.testing.assert_allclose(trained.encode(points[:1]), trained.encode(points)[:1], atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_two_constant_examples_train(name):
    trained = train(name, (np.full((2, 3), 2.5), [0, 0]), epochs=2)
    assert (trained.sample(3) == 2.5).all()


def test_optimizer_matches_torch_with_clipping_and_decay():
    torch.manual_seed(0)
    ours, theirs = nn.Linear(4, 3), nn.Linear(4, 3)
    theirs.load_state_dict(ours.state_dict())
    optimizer = Optimizer(ours, Recipe(clip=2.0, weight_decay=0.3, beta2=0.9))
    optimizer.lr.fill_(0.05)
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, 0.05, (0.9, 0.9), weight_decay=0.3)
    for size in (5, 0.1, math.inf, 1):
        x = size * torch.randn(6, 4)
        ours(x).square().mean().backward()
        assert optimizer.step() == (size == math.inf)
        if size != math.inf:
            theirs(x).square().mean().backward()
            nn.utils.clip_grad_norm_(theirs.parameters(), 2.0)
            reference.step()
            reference.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("decay", "rates"),
    [("linear", [0.5, 1, 0.75, 0]), ("cosine", [0.5, 1, 0.85355, 0]), ("constant", [0.5, 1, 1, 1])],
)
def test_schedule(decay, rates):
    recipe = Recipe(lr=1, warmup=0.2, decay=decay)
    assert [recipe.lr_at(p) for p in (0.1, 0.2, 0.4, 1)] == pytest.approx(rates, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("5m", 300), ("1h30m", 5400), ("2 MIN", 120)]
)
def test_durations(text, seconds):
    assert Recipe(time=text).time == seconds


def test_collapse_is_reported(points, capsys):
    train("vae", points, beta=1000, steps=300, lr=0.02)
    assert "posterior has collapsed" in capsys.readouterr().err
    train("vae", points, steps=300, lr=0.02)
    assert "collapsed" not in capsys.readouterr().err


def test_fine_tuning_starts_from_the_checkpoint(points):
    first = train("glow", points, out="first", epochs=2)
    tuned = zoo_core.train("glow", points + 5, start_from="first", steps=1, lr=1e-12, quiet=True)
    np.testing.assert_allclose(tuned.log_prob(points), first.log_prob(points), atol=1e-4)


def test_running_out_of_memory_gives_advice(points, at_step):
    def exhaust(_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    at_step(1, exhaust)
    with pytest.raises(ZooError, match="out of memory; lower --batch-size"):
        train("ae", points, out="run")
    assert train("ae", points, out="run", batch_size=8, steps=2).history


def test_resume_without_a_state_leaves_the_weights_alone(points):
    trained = train("ae", points, out="run", epochs=1)
    Path("run/state.safetensors").unlink()
    with pytest.raises(ZooError, match="--from"):
        train("ae", points, out="run", resume=True, epochs=5)
    assert zoo_core.load("run").config.sha256 == trained.config.sha256


def test_fine_tuned_run_resumes_without_its_parent(points):
    parent = train("maf", points, out="parent", epochs=1)
    train("maf", points + 5, out="child", start_from="parent", epochs=1)
    Path("parent").rename("moved")
    child = train("maf", points + 5, out="child", resume=True, epochs=2)
    assert len(child.history) == 2 and child.space == parent.space


def test_encoder_that_is_broken_from_the_start_is_diagnosed(points):
    encoder = nn.Linear(3, 3)
    nn.init.constant_(encoder.weight, math.nan)
    with pytest.raises(ZooError, match="diverged"):
        train("ae", points, encoder=encoder, epochs=1)

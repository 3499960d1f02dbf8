import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FLOWS, small
from torch import nn

import zoo_core
from zoo_core import ZooError, checkpoint, files


def train(name, data, **settings):
    return zoo_core.train(name, data, quiet=True, **small(name) | settings)


@pytest.fixture(scope="module")
def clusters():
    random = np.random.default_rng(0)
    labels = np.where(random.random(600) < 0.25, "Left", "Right")
    return random.normal(size=(600, 2)) + np.where(labels == "Left", -10, 10)[:, None], labels


@pytest.mark.parametrize("name", ["cvae", *FLOWS])
def test_conditional_models_sample_the_asked_class(name, clusters):
    trained = train(name, clusters, label="side", steps=150, lr=0.02)
    assert (trained.sample(200, "left", seed=0)[:, 0] < 0).mean() > 0.95
    assert (trained.sample(200, "Right", seed=0)[:, 0] > 0).mean() > 0.95
    assert (trained.sample(2000, seed=0)[:, 0] < 0).mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize("name", ["ae", "vae"])
def test_mixture_samples_follow_the_data(name, clusters):
    samples = train(name, clusters[0], steps=300, lr=0.02).sample(2000, seed=0, mixture=True)
    assert (np.abs(samples[:, 0]) > 5).mean() > 0.97
    assert (samples[:, 0] < 0).mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize("name", ["vae", "realnvp"])
def test_log_prob_is_repeatable_in_any_batch_and_form(name, digits):
    images = digits[0]
    trained = train(name, images, epochs=1)
    values = trained.log_prob(images, samples=7)
    assert (values == trained.log_prob(images, samples=7)).all()
    assert -values.mean() == pytest.approx(trained.evaluate(images, samples=7)["nll"])
    forms = (images[::-1][-6], torch.from_numpy(images[5:6, None]) / 255, images[5:6].astype(int))
    for form in forms:
        assert trained.log_prob(form, samples=7) == pytest.approx([values[5]], rel=1e-5)


def test_importance_samples_are_decoded_in_bounded_batches(digits):
    trained, sizes = train("vae", digits, epochs=1, backbone="dense"), []
    trained.model.decoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    trained.evaluate(digits, samples=5000, limit=3)
    assert sum(sizes) >= 15_000 and max(sizes) <= trained.model.batch_size()


def test_temperature_and_seed(points):
    flow = train("maf", points, epochs=1)
    assert (flow.sample(5, seed=3) == flow.sample(5, seed=3)).all()
    assert (flow.sample(5) != flow.sample(5)).any()
    assert flow.encode(flow.sample(3000, temperature=0.5, seed=0)).std() == pytest.approx(
        0.5, rel=0.05
    )


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.log_var = nn.Linear(196, 3), nn.Linear(196, 3)

    def encode(self, x, y=None):
        return self.mean(x.flatten(1)), self.log_var(x.flatten(1))


def test_own_networks_train_save_and_load(digits):
    def networks():
        return {"encoder": TwoHeads(), "decoder": nn.Linear(3, 196)}

    trained = train("vae", digits, out="run", epochs=1, **networks())
    assert (zoo_core.load("run", **networks()).encode(digits) == trained.encode(digits)).all()
    with pytest.raises(ZooError, match=r"load\(path, decoder=..., encoder=...\)"):
        zoo_core.load("run")
    with pytest.raises(ZooError, match="set latent to match"):
        train("vae", digits, latent=4, **networks())


def test_nested_flow_options_are_stored_in_full(points):
    trained = train("vae", points, steps=2, prior="nsf", posterior="iaf")
    loaded = zoo_core.load(trained.save("saved"))
    assert loaded.config.options["prior_options"].keys() == zoo_core.info("nsf")["options"].keys()
    assert (loaded.sample(4, seed=0) == trained.sample(4, seed=0)).all()


@pytest.fixture
def saved(points):
    return train("maf", points, steps=2).save("saved")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format": 2}, "newer zoo"),
        ({"model": "os:system"}, "unknown model"),
        ({"options": {"layers": 1}}, "don't fit"),
        ({"data": {"kind": "vectors", "shape": [-1]}}, "bad shape"),
        ({"sha256": "0"}, "cut short or altered"),
        ({"options": 3}, "damaged"),
    ],
)
def test_altered_config_is_refused(change, reason, saved):
    path = saved / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ZooError, match=reason):
        zoo_core.load(saved)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("name", [checkpoint.PENDING, checkpoint.WEIGHTS, checkpoint.CARD])
def test_checkpoint_loads_wherever_saving_is_cut(name, moment, saved, monkeypatch):
    trained, write = zoo_core.load(saved), files.write

    def failing(path, content):
        if path.name != name or moment == "after":
            write(path, content)
        if path.name == name:
            raise KeyboardInterrupt

    monkeypatch.setattr(files, "write", failing)
    weights = trained.model.state_dict()
    for shift in (1, 2):  # The second save starts from whatever the first one left.
        with pytest.raises(KeyboardInterrupt):
            checkpoint.save(saved, trained.config, {k: v + shift for k, v in weights.items()})
        assert zoo_core.load(saved).model.state_dict().keys() == weights.keys()
    assert not list(Path(saved).glob("*.partial"))


class Viewing(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).view(len(x), -1)


@pytest.mark.parametrize("channels", [1, 3])
def test_own_encoder_may_flatten_with_view(channels, digits):
    images = digits[0][..., None].repeat(channels, 3)
    trained = train("ae", images, encoder=Viewing(channels, 2, 7, 7), latent=8, steps=2)
    assert trained.encode(images).shape == (200, 8)


def test_labels_are_checked_only_by_models_that_use_them(points):
    assert train("ae", (points, points), steps=1).encode((points, [1])).shape == (300, 3)
    with pytest.raises(ZooError, match="300 examples, but labels of shape"):
        train("cvae", (points, points))
    with pytest.raises(ZooError, match="no label for example 299"):
        train("cvae", (points, [0] * 299 + [np.nan]))

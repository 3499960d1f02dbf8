import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import FLOWS, MODELS, as_flags, small
from PIL import Image

import zoo_core


@pytest.mark.parametrize("name", MODELS)
def test_every_command_on_images(name, zoo, digits):
    np.savez("d.npz", x=digits[0][:, 1:], y=digits[1])
    printed = zoo(f"train {name} --data d.npz --epochs 1 {as_flags(small(name))}").stdout
    run = f"runs/{name}"
    written = {path.name for path in Path(run).iterdir()}
    assert written >= {"config.json", "model.safetensors", "README.md", "history.jsonl"}
    assert written >= {"curves.png", "samples.png", "reconstructions.png"}
    assert str(Path.cwd()) not in Path(run, "config.json").read_text()
    zoo(shlex.split(printed.rpartition("Try next: zoo ")[2]))
    assert "sha256" in zoo(f"info {run}").stdout

    figures = json.loads(zoo(f"eval {run} --data d.npz --samples 3 --limit 50 --json").stdout)
    assert figures == zoo_core.load(run).evaluate("d.npz", samples=3, limit=50)
    assert figures["examples"] == 50 and figures["standard_error"] > 0

    zoo(f"sample {run} -n 5 --seed 1 -o x.npy")
    zoo(f"sample {run} -n 5 --seed 1 -o pictures/")
    samples = np.load("x.npy")
    assert samples.shape == (5, 13, 14) and samples.dtype == np.uint8
    assert (np.asarray(Image.open("pictures/4.png")) == samples[4]).all()

    label = "--label 3" if zoo_core.load(run).model.conditional else ""
    zoo(f"encode {run} d.npz -o z.npy {label}")
    zoo(f"decode {run} z.npy -o decoded.npy {label}")
    zoo(f"reconstruct {run} d.npz -o copies.npy {label}")
    assert (np.load("decoded.npy") == np.load("copies.npy")).all()
    if name in FLOWS:
        assert (np.load("copies.npy") == digits[0][:, 1:]).all()

    zoo(f"interpolate {run} 0 7 --data d.npz -o line.npy {label}")
    ends = np.load("line.npy")[[0, -1]].astype(int)
    assert np.abs(ends - np.load("copies.npy")[[0, 7]]).max() <= 1
    zoo(f"interpolate {run} pictures/0.png pictures/1.png -o morph.gif {label}")
    assert Image.open("morph.gif").format == "GIF"


@pytest.fixture(scope="module")
def runs(tmp_path_factory, digits, points):
    folder = tmp_path_factory.mktemp("runs")
    for name, data in [("ae", digits), ("cvae", digits), ("maf", points)]:
        zoo_core.train(name, data, out=folder / name, epochs=1, quiet=True, **small(name))
    np.save(folder / "digits.npy", digits[0])
    np.save(folder / "points.npy", points)
    return folder


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("train vea", "unknown model 'vea'; choose from: ae, cvae,"),
        ("info vea", "choose from: ae,"),
        ("train vae --set latnet=3", "unknown option 'latnet'; choose from: latent,"),
        ("train vae --set latent", "KEY=VALUE"),
        ("train vae --set model=3", "isn't an option"),
        ("train vae --set latent=0", "bad latent = 0"),
        ("train vae --set hidden=8,x", "bad hidden = 'x'"),
        ("train vae --set backbone=deep", "'dense', 'conv' or 'residual'"),
        ("train vae --set encoder=mine", "must be a torch.nn.Module"),
        ("train vae --set prior=ae", "unknown flow 'ae'; choose from: normal, glow,"),
        ("train vae --set prior=maf --set free_bits=1", "free_bits needs"),
        ("train vae --set trainer=sgd", "choose from: adam"),
        ("train vae --preset big", "choose from: mlp, beta,"),
        ("train vae --device tpu", "choose from: auto,"),
        ("train vae --time soon", "90s, 5m"),
        ("train vae --time 1m --epochs 2", "not both"),
        ("train vae --epochs 0", "bad epochs"),
        ("train vae --lr nan", "bad lr"),
        ("train vae --label label", "can't be conditioned"),
        ("train maf --label colour", "choose from: label"),
        ("train vae --data minst", "the datasets are: cifar10,"),
        ("train vae --config none.toml", "can't read none.toml"),
        ("train vae --resume", "no run to resume"),
        ("train vae --from {0}/ae", "is a ae model"),
        ("train vae --data moons --preset conv", "is for images"),
        ("train vae --data moons --set likelihood=bernoulli", "choose from: gaussian, laplace"),
        ("train cvae --data {0}/digits.npy", "needs labels"),
        ("sample nowhere", "doesn't exist"),
        ("sample {0}/cvae --label cat", "unknown label 'cat'; choose from: 0, 1, 2,"),
        ("sample {0}/ae --label 1", "takes no label"),
        ("sample {0}/maf --mixture", "no mixture"),
        ("sample {0}/ae -n 0", "at least 1"),
        ("sample {0}/ae --temperature -1", "temperature"),
        ("sample {0}/ae -o x.txt", "choose from: .npy, .png"),
        ("sample {0}/ae -n 1000000 -o x.png", "at most 10,000"),
        ("sample {0}/ae -o {0}/maf", "never overwritten"),
        ("eval {0}/ae", "--data"),
        ("eval {0}/ae --data mnist-mini", "takes N×14×14"),
        ("eval {0}/cvae --data {0}/digits.npy", "give --label"),
        ("decode {0}/ae {0}/digits.npy -o x.png", "takes N×3"),
        ("encode {0}/maf {0}/points.npy -o {0}/points.npy", "also the input"),
        ("interpolate {0}/ae 0 200 --data {0}/digits.npy -o x.png", "0 to 199"),
    ],
)
def test_mistakes_get_one_clear_line_and_write_nothing(line, reason, zoo, runs):
    result = zoo(line.format(runs), fails=reason)
    assert len(result.stderr.splitlines()) == 1 and not result.stdout
    assert not list(Path().iterdir())


def test_vectors_come_back_as_rows_in_their_own_units(zoo, runs):
    zoo(f"sample {runs}/maf -n 500")
    zoo(f"sample {runs}/maf -n 1")
    zoo(f"sample {runs}/maf -o cloud.png")
    rows = np.loadtxt("samples.csv", delimiter=",", skiprows=1)
    assert rows.shape == (500, 3) and rows[:, 0].mean() == pytest.approx(100, abs=1)
    assert Path("samples-2.csv").exists() and Image.open("cloud.png").format == "PNG"


def test_settings_layer_in_order_and_runs_get_new_folders(zoo):
    Path("c.toml").write_text("\ufefflatent = 5\nbeta = 2\nsteps = 2\n[recipe]\nLR = 0.5e-3\n")
    for _ in range(2):
        result = zoo("train vae --preset mlp --config c.toml --set Beta=3 --set hidden=8,4")
    assert "using mnist-mini" in result.stderr and "test split" in result.stdout
    config = zoo_core.load("runs/vae-2").config
    assert [config.options[key] for key in ("latent", "beta", "hidden")] == [5, 3, [8, 4]]
    assert (config.options["activation"], config.recipe["lr"], config.training["step"]) == (
        "relu",
        5e-4,
        2,
    )
    assert config.options.keys() == zoo_core.info("vae")["options"].keys()


@pytest.mark.parametrize("name", MODELS)
def test_info_describes_every_option(name, zoo):
    described = json.loads(zoo(f"info {name} --json").stdout)
    assert all(option["description"] for option in described["options"].values())
    assert not described["options"].keys() & described["recipe"].keys()
    assert "mlp" in zoo(f"info {name}").stdout or "mnist" in described["presets"]

import json
import sys

import pytest

from zoo_core.registry import registry

HEADER = "from zoo_core import Spec, hookimpl\n"
HOOK = HEADER + "@hookimpl\ndef zoo_models():\n    "


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a one-file distribution named zoo-outside on the path."""

    def run(source):
        metadata = tmp_path / "zoo_outside-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: zoo-outside\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text("[zoo]\noutside = zoo_outside\n")
        (tmp_path / "zoo_outside.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        registry.cache_clear()

    yield run
    sys.modules.pop("zoo_outside", None)
    registry.cache_clear()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import not_installed", "not_installed"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        (HOOK + "raise ValueError('no luck')", "no luck"),
        (HOOK + "return ['name']", "Spec"),
        (HOOK + "return [Spec('x', 'zoo_outside.missing:X')]", "zoo_outside.missing"),
        (HEADER + "@hookimpl\ndef zoo_modles(): return []", "zoo_modles"),
        (HEADER + "def zoo_models(): return []", "hookimpl"),
    ],
)
def test_broken_plugin_is_named_and_harms_no_other(source, reason, install, zoo):
    install(source)
    listing = json.loads(zoo("list --json").stdout)
    ((name, error),) = [item.values() for item in listing["broken"]]
    assert name == "zoo-outside" and reason in error
    assert "vae" in [item["name"] for item in listing["models"]]
    assert "zoo-outside" in zoo("list").stdout
    zoo("info vae")
    zoo("train nothing", fails="broken plugins: zoo-outside")


def test_name_claimed_twice_fails_only_when_asked_for(install, zoo):
    install(HOOK + "return [Spec('vae', 'zoo_outside:X'), Spec('new', 'zoo_outside:X')]")
    zoo("list")
    zoo("info ae")
    zoo("train vae", fails="claimed by zoo-outside and zoo-vae")
    zoo("train new", fails="zoo-outside can't load the model 'new'")


def test_plugin_adds_a_dataset_and_a_trainer(install, zoo):
    install(
        HEADER
        + """
@hookimpl
def zoo_datasets():
    return [Spec("line", "zoo_outside:line")]

@hookimpl
def zoo_trainers():
    return [Spec("idle", "zoo_outside:Idle")]

def line(split):
    return [[n / 3, n / 7] for n in range(50 if split == "train" else 7)], None

class Idle:
    def fit(self, job):
        from zoo_core.training.job import Outcome
        return Outcome([{"epoch": 41, "loss": 1.0, "val_loss": 1.0}])
"""
    )
    zoo("train maf --data line --set trainer=idle")
    saved = json.loads(zoo("info runs/maf --json").stdout)
    assert saved["metrics"]["examples"] == 7 and saved["training"]["best_epoch"] == 41

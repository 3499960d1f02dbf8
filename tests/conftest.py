import numpy as np
import pytest
from click.testing import CliRunner

from zoo_core.cli import main
from zoo_core.data.named import mnist_mini


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ZOO_DATA", str(tmp_path / "datasets"))


@pytest.fixture(scope="session")
def digits():
    """200 real digits at half size, and their labels."""
    images, labels = mnist_mini("train")
    return np.ascontiguousarray(images[:200, ::2, ::2]), labels[:200]


@pytest.fixture(scope="session")
def points():
    random = np.random.default_rng(0)
    return random.normal(size=(300, 3)) @ [[2, 1, 0], [0, 1, 5], [0, 0, 1]] + [100, 0, -3]


@pytest.fixture
def zoo():
    """Runs the command. With `fails`, expects one line of error that contains it."""

    def run(line, fails=None):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert (result.exit_code != 0) == (fails is not None), result.output
        if fails is not None:
            last = result.stderr.strip().splitlines()[-1]
            assert last.startswith("Error: ") and fails in last, result.stderr
        return result

    return run

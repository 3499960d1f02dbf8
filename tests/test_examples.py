import runpy
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_own_networks():
    assert runpy.run_path(EXAMPLES / "own_networks.py")["vae"].metrics["neg_elbo"] < 170


def test_own_loop_reaches_the_entropy():
    torch.manual_seed(0)
    names = runpy.run_path(EXAMPLES / "own_loop.py")
    assert -names["flow"].log_prob(names["x"]).mean().item() == pytest.approx(1.45, abs=0.15)

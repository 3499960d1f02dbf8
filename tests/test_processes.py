"""What only real processes show: kills, several ranks, and what gets imported."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import as_flags, small

import zoo_core


@contextmanager
def started(line, ranks=1):
    """`zoo` in new processes, with the environment that torchrun would give each."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": str(ranks)}
    if ranks > 1:
        common |= {
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        }
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "zoo_core", *line.split(), "--device", "cpu"],
            env=os.environ | common | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(ranks)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def wait_for(path, process):
    deadline = time.monotonic() + 100
    while not Path(path).exists():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def finish(processes):
    outputs = [process.communicate(timeout=200) for process in processes]
    assert all(process.returncode == 0 for process in processes), outputs
    return outputs


@pytest.fixture
def data(digits):
    np.savez("digits.npz", x=digits[0], y=digits[1])
    return "--data digits.npz"


def test_killed_run_resumes_bit_for_bit(zoo, data):
    line = f"train vae {data} --epochs 30 --batch-size 32 {as_flags(small('vae'))}"
    with started(f"{line} --out cut") as (process,):
        wait_for("cut/config.json", process)
    assert "ending" not in zoo_core.load("cut").config.training
    zoo("train vae --out cut --resume --device cpu")
    zoo(f"{line} --out whole --device cpu")
    assert (
        Path("cut/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    )


def test_two_ranks_match_one_process_even_after_a_kill(zoo, data):
    # Batches of 33 split unevenly, and glow sets its weights from the data.
    line = f"train glow {data} --label y --epochs 6 --batch-size 33 --set accumulate=2 --lr 1e-3 "
    line += as_flags(small("glow"))
    with started(f"{line} --out two", ranks=2) as (leader, follower):
        wait_for("two/config.json", leader)
        follower.kill()
        errors = leader.communicate(timeout=100)[1]
    assert leader.returncode == 1 and "Traceback" not in errors
    assert "another training process has died" in errors

    with started("train glow --out two --resume", ranks=2) as processes:
        (report, _), (silence, _) = finish(processes)
    assert "bits_per_dim" in report and not silence
    zoo(f"{line} --out one --device cpu")
    one, two = (zoo_core.load(name).model.state_dict() for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=2e-4)


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["train", "--help"]])
def test_browsing_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "zoo_core", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported and not imported & {"torch", "numpy", "pydantic"}

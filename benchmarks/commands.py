"""Whole commands as a user runs them: start-up, growth with the count, and data on disk."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import zoo_core
from benchmarks.common import EPOCH, Setup

COUNTS = (1, 1000, 100_000)


class Cost(NamedTuple):
    seconds: float
    memory: float
    """Peak MiB, leaving out mapped files, whose pages the system drops when it needs them."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.memory:,.0f} MiB"


def python(folder: str, *arguments: str) -> Cost:
    import psutil

    start, peak = time.perf_counter(), 0
    command = [sys.executable, *arguments]
    process = psutil.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - start, peak / 2**20)


def zoo(folder: str, line: str) -> Cost:
    return python(folder, "-m", "zoo_core", *line.split())


def commands(setup: Setup) -> Iterator[list[str]]:
    yield ["Command", *(f"CLI, {n:,}" for n in COUNTS), *(f"Python, {n:,}" for n in COUNTS)]
    with tempfile.TemporaryDirectory() as folder:
        blank = [""] * (2 * len(COUNTS) - 1)
        yield [
            "`import torch`",
            str(min(python(folder, "-c", "import torch") for _ in range(3))),
            *blank,
        ]
        for line in ("--help", "list", "info vae"):
            yield [f"`zoo {line}`", str(min(zoo(folder, line) for _ in range(3))), *blank]
        for n in COUNTS:
            np.save(Path(folder, f"{n}.npy"), setup.digits("test", n)[0])
        for model, preset in (("vae", "mlp"), ("maf", None)):
            out, data = Path(folder, model), setup.digits("train", 2000)[0]
            zoo_core.train(model, data, out=out, preset=preset, epochs=1, quiet=True)
            trained = zoo_core.load(out, setup.device)
            tasks = {
                "sample": ("-n {} -o out.npy", lambda n, x, trained=trained: trained.sample(n)),
                "encode": ("{}.npy -o out.npy", lambda n, x, trained=trained: trained.encode(x)),
                "eval": (
                    "--data {}.npy --samples 1",
                    lambda n, x, trained=trained: trained.evaluate(x, 1),
                ),
            }
            for task, (flags, call) in tasks.items():
                lines = (
                    f"{task} {model} {flags.format(n)} --device {setup.device}" for n in COUNTS
                )
                costs = [str(zoo(folder, line)) for line in lines]
                calls = (partial(call, n, np.load(Path(folder, f"{n}.npy"))) for n in COUNTS)
                times = [f"{setup.seconds(each, at_least=0.3) * 1000:,.1f} ms" for each in calls]
                yield [f"`{task}`, `{model} {preset or ''}".strip() + "`", *costs, *times]


def streaming(setup: Setup) -> Iterator[list[str]]:
    yield ["Digits in the `.npy`", "File (MiB)", "An epoch of `vae mlp` (s)", "Whole command"]
    with tempfile.TemporaryDirectory() as folder:
        for rows in (EPOCH, 10 * EPOCH):
            path = Path(folder, f"{rows}.npy")
            np.save(path, setup.digits("train", rows)[0])
            flags = f"--data {path.name} --out {rows} --epochs 1 --device {setup.device}"
            cost = zoo(folder, f"train vae --preset mlp {flags}")
            seconds = json.loads(Path(folder, str(rows), "history.jsonl").read_text())["seconds"]
            yield [f"{rows:,}", f"{path.stat().st_size / 2**20:.0f}", f"{seconds:.3g}", str(cost)]

"""Runs each contender in a new process, one at a time, and prints the ratios."""

import multiprocessing
import os
import platform
import resource
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

import click
import torch

from benchmarks import autoencoder_peers, commands, flow_peers, ours
from benchmarks.common import BATCH, Setup
from zoo_core.devices import pick_device

Contender = Callable[..., Any]
FLOW_LIBRARIES = ("zuko", "nflows")
# Steps in a timed pass on a CPU. A GPU takes more, to time more than its first launches.
STEPS = {"ae mlp": 200, "vae mlp": 200, "cvae mlp": 200, "vae conv": 40}
STEPS |= {"realnvp mlp": 30, "maf mlp": 30, "nsf mlp": 4}
PASSES = 5


def _measured(contender: Contender, setup: Setup) -> tuple[Any, float]:
    # Every contender gets the precision that zoo trains in by default.
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # The peers' progress bars.
    result = contender(setup)
    if setup.device.type == "cuda":
        return result, torch.cuda.max_memory_allocated() / 2**20
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result, peak / (2**20 if sys.platform == "darwin" else 2**10)


def alone(contender: Contender, setup: Setup) -> tuple[Any, float]:
    """The contender's result, and its process's peak memory in MiB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, contender, setup).result()


def compare(
    setup: Setup, title: str, us: Contender, peers: dict[str, Contender], **work: Any
) -> tuple[list[str], float]:
    seconds, memory = alone(partial(us, **work), setup)
    theirs = {name: alone(partial(peer, **work), setup) for name, peer in peers.items()}
    fastest, its_memory = min(theirs.values())
    listed = ", ".join(f"{name} {result[0]:.3g}" for name, result in theirs.items())
    cells = [title, f"{seconds:.3g}", listed, f"{fastest / seconds:.3g}×"]
    return [*cells, f"{memory:,.0f} / {its_memory:,.0f}"], seconds


def epochs(setup: Setup) -> Iterator[list[str]]:
    yield ["An epoch", "zoo (s)", "Peers (s)", "Speed-up", "MiB, zoo / peer", "zoo / floor"]
    flows = {name: partial(flow_peers.epoch, name) for name in FLOW_LIBRARIES}
    for work, steps in STEPS.items():
        peers: dict[str, Contender] = {"loop": autoencoder_peers.loop_epoch}
        if work in flow_peers.LAYERS:
            peers = dict(flows)
        elif work != "cvae mlp":  # Pythae has no conditional VAE.
            peers["pythae"] = autoencoder_peers.pythae_epoch
        rows = BATCH * (steps if setup.device.type == "cpu" else min(10 * steps, 450))
        cells, seconds = compare(
            setup, f"`{work}`", ours.epoch, peers, work=work, rows=rows, passes=PASSES
        )
        yield [*cells, f"{seconds / alone(partial(ours.floor, work=work), setup)[0]:.1f}"]
    # One layer of the five: a peer keeps 784 passes of each for its gradient, about 7 GB.
    iaf: dict[str, Any] = {"work": "iaf mlp", "layers": 1}
    peers = {name: partial(peer, rows=BATCH, passes=2) for name, peer in flows.items()}
    us = partial(ours.epoch, rows=30 * BATCH, passes=PASSES)
    cells, seconds = compare(setup, "`iaf mlp`, one layer", us, peers, **iaf)
    yield [*cells, f"{seconds / alone(partial(ours.floor, **iaf), setup)[0]:.1f}"]


def calls(setup: Setup) -> Iterator[list[str]]:
    yield ["One call", "zoo (s)", "Peers (s)", "Speed-up", "MiB, zoo / peer"]
    peers: dict[str, Contender] = {
        name: partial(flow_peers.inverse, name) for name in FLOW_LIBRARIES
    }
    for count in (64, 1000) if setup.device.type == "cpu" else (10_000,):
        for work, task in (("maf mlp", "samples"), ("iaf mlp", "log-likelihoods")):
            yield compare(
                setup, f"`{work}`, {count:,} {task}", ours.inverse, peers, work=work, count=count
            )[0]
    title, pythae = (
        "`vae mlp`, NLL of 200 digits at K = 1,000",
        {"pythae": autoencoder_peers.pythae_importance},
    )
    yield compare(
        setup, title, ours.importance, dict(pythae), work="vae mlp", count=200, samples=1000
    )[0]


def races(setup: Setup) -> Iterator[list[str]]:
    yield ["Model", "Peer's textbook run", "zoo's default", "Speed-up"]
    textbooks: dict[str, tuple[str, Contender]] = {
        "vae": ("pythae", autoencoder_peers.pythae_textbook),
        "realnvp": ("zuko", partial(flow_peers.textbook, work="realnvp mlp")),
        "maf": ("zuko", partial(flow_peers.textbook, work="maf mlp")),
    }
    for model, (peer, textbook) in textbooks.items():
        limit, goal = alone(textbook, setup)[0]
        seconds, figure = alone(partial(ours.race, model=model, goal=goal, limit=limit), setup)[0]
        ratio = f"{limit / seconds:.3g}×" if figure <= goal else "not reached"
        yield [
            f"`{model}`",
            f"{peer}: {goal:.4g} in {limit:.3g} s",
            f"{figure:.4g} in {seconds:.3g} s",
            ratio,
        ]


TABLES = {"epochs": epochs, "calls": calls, "races": races}
TABLES |= {"commands": commands.commands, "streaming": commands.streaming}


@click.command()
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--data", default="mnist", help="Any dataset of 28×28 grey images in 10 classes.")
@click.option("--device", default="auto")
def main(tables: tuple[str, ...], data: str, device: str) -> None:
    """Print these tables, or all of them, as Markdown."""
    setup = Setup(data, pick_device(device))
    hardware = f"{platform.machine()}, {torch.get_num_threads()} threads"
    if setup.device.type == "cuda":
        hardware = torch.cuda.get_device_name(setup.device)
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "pythae", *FLOW_LIBRARIES)
    )
    click.echo(f"{hardware}; {libraries}")
    for name in tables or TABLES:
        rows = TABLES[name](setup)
        header = next(rows)
        click.echo(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        for row in rows:
            click.echo(f"| {' | '.join(row)} |")

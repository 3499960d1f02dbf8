"""The commands that use a trained model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import zoo_core
from zoo_core import ZooError
from zoo_core.cli import common

if TYPE_CHECKING:
    import numpy as np

ref = click.argument("ref")
label = click.option("--label", metavar="L", help="The class, for a conditional model.")


def output(metavar: str, required: bool = True) -> Callable[[Any], Any]:
    return click.option("-o", "--output", required=required, metavar=metavar, help="Where to save.")


@click.command("eval")
@ref
@click.option("--data", metavar="DATA", help="[default: the test split of its own dataset]")
@click.option(
    "--samples", default=100, metavar="K", help="A VAE's importance samples. [default: 100]"
)
@click.option("--limit", type=int, metavar="N", help="Use only the first N examples.")
@label
@common.as_json
@common.device
def eval_(ref: str, as_json: bool, device: str, **arguments: Any) -> None:
    """Measure test figures, with their standard error and protocol.

    Example: zoo eval runs/vae --samples 1000
    """
    trained = zoo_core.load(ref, device)
    figures = trained.evaluate(**arguments)
    if as_json:
        common.print_json(figures)
    else:
        common.print_values("Figures", figures)
    if figures["examples"] > 1 and (diagnosis := trained.model.diagnose(figures)):
        click.echo(f"Warning: {diagnosis}.", err=True)


@click.command()
@ref
@click.option("-n", default=64, metavar="N", help="How many. [default: 64]")
@label
@click.option(
    "--temperature", default=1.0, metavar="T", help="Scales the latent noise. [default: 1]"
)
@click.option("--seed", type=int, metavar="N", help="Draw the same samples each time.")
@click.option("--mixture", is_flag=True, help="Draw a VAE's codes from the fitted mixture.")
@output("grid.png|x.npy|rows.csv|DIR/", required=False)
@common.device
def sample(ref: str, n: int, output: str | None, device: str, **arguments: Any) -> None:
    """Draw new examples.

    Example: zoo sample runs/cvae -n 100 --label 7 -o sevens.png
    """
    trained = zoo_core.load(ref, device)
    output = output or _unused("samples", ".csv" if len(trained.space.shape) == 1 else ".png")
    _check(trained, output, n)
    _save(trained.sample(n, **arguments), output)


@click.command()
@ref
@click.argument("data")
@label
@output("z.npy|z.csv")
@common.device
def encode(ref: str, data: str, label: str | None, output: str, device: str) -> None:
    """Save each example's latent code.

    Example: zoo encode runs/vae mnist-mini -o z.npy
    """
    trained = zoo_core.load(ref, device)
    _check(trained, output, 1, data, ndim=1)
    _save(trained.encode(data, label), output)


@click.command()
@ref
@click.argument("codes", metavar="z.npy")
@label
@output("OUT")
@common.device
def decode(ref: str, codes: str, label: str | None, output: str, device: str) -> None:
    """Turn latent codes into examples.

    Example: zoo decode runs/vae z.npy -o decoded.png
    """
    trained = zoo_core.load(ref, device)
    _check(trained, output, 1, codes)
    _save(trained.decode(codes, label), output)


@click.command()
@ref
@click.argument("data")
@label
@output("OUT")
@common.device
def reconstruct(ref: str, data: str, label: str | None, output: str, device: str) -> None:
    """Encode examples and decode them again.

    Example: zoo reconstruct runs/vae mnist-mini -o copies.png
    """
    trained = zoo_core.load(ref, device)
    examples = trained.examples(data, label)
    _check(trained, output, len(examples), data)
    _save(trained.reconstruct(examples), output)


@click.command()
@ref
@click.argument("ends", nargs=2, metavar="A B")
@click.option("--data", metavar="DATA", help="What row numbers refer to. [default: its dataset]")
@click.option("--steps", type=int, metavar="N", help="[default: 10, or 30 for a GIF]")
@label
@output("strip.png|morph.gif")
@common.device
def interpolate(
    ref: str,
    ends: tuple[str, str],
    data: str | None,
    steps: int | None,
    label: str | None,
    output: str,
    device: str,
) -> None:
    """Morph A into B. Each is a row number in the test data, or a file of one example.

    Example: zoo interpolate runs/vae 0 1 -o strip.png
    """
    trained = zoo_core.load(ref, device)
    steps = (30 if output.lower().endswith(".gif") else 10) if steps is None else steps
    _check(trained, output, steps, *ends, data)

    def example(end: str) -> Any:
        if not end.isdecimal():
            return end
        if not (source := data or trained.config.dataset):
            raise ZooError(f"{end} is a row number; say of which data with --data")
        examples = trained.examples(source, label)
        if int(end) >= len(examples):
            raise ZooError(f"{source} has no row {end}; choose from: 0 to {len(examples) - 1}")
        return replace(examples, rows=examples.rows[[int(end)]])

    _save(
        trained.interpolate(example(ends[0]), example(ends[1]), steps, label), output, columns=steps
    )


def _unused(stem: str, suffix: str) -> str:
    """A default name never replaces a file."""
    name, number = stem + suffix, 1
    while Path(name).exists():
        name = f"{stem}-{(number := number + 1)}{suffix}"
    return name


def _check(
    trained: zoo_core.Trained, output: str, count: int, *inputs: str | None, ndim: int | None = None
) -> None:
    from zoo_core.data.writers import check_destination

    check_destination(output, count, ndim or len(trained.space.shape))
    target = Path(output).expanduser()
    for source in (Path(name).expanduser() for name in inputs if name):
        if target.exists() and source.exists() and target.samefile(source):
            raise ZooError(f"{output} is also the input; choose another output")


def _save(examples: np.ndarray, output: str, columns: int | None = None) -> None:
    from zoo_core.data.writers import save_examples

    if examples.ndim == 2 and output.lower().endswith(".png"):
        from zoo_core.report import figures

        figures.save_figure(
            figures.scatter({Path(output).stem: examples}), Path(output).expanduser()
        )
    else:
        save_examples(examples, output, columns)
    click.echo(f"Saved {len(examples):,} to {output}")


COMMANDS = (eval_, sample, encode, decode, reconstruct, interpolate)

"""`zoo train`."""

import inspect
import json
import shlex
from typing import Any

import click

from zoo_core import ZooError
from zoo_core.cli import common
from zoo_core.registry import registry


@click.command()
@click.argument("model")
@click.option("--data", metavar="DATA", help="A dataset's name or a file. [default: mnist-mini]")
@click.option("--out", metavar="DIR", help="The run folder. [default: a new one under runs/]")
@click.option("--preset", metavar="NAME", help="A named configuration; see `zoo info MODEL`.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Set any option.")
@click.option("--config", metavar="FILE.toml", help="Read options from a file.")
@click.option("--epochs", type=int, metavar="N", help="Passes over the data.")
@click.option("--time", metavar="5m", help="Train for this long instead.")
@click.option("--batch-size", type=int, metavar="N", help="Examples in a batch.")
@click.option("--lr", type=float, metavar="X", help="The peak learning rate.")
@click.option("--seed", type=int, metavar="N", help="Seeds everything. [default: 0]")
@common.device
@click.option(
    "--label", metavar="COLUMN", help="Condition on these labels; a dataset's are `label`."
)
@click.option("--from", "start_from", metavar="REF", help="Start from a checkpoint's weights.")
@click.option("--resume", is_flag=True, help="Continue the run in --out, or the latest one.")
def train(model: str, out: str | None, assignments: tuple[str, ...], **given: Any) -> None:
    """Train a model, and save its weights, figures and pictures.

    Example: zoo train vae --data fashion-mnist --time 2m --set latent=16
    """
    registry().entry("model", model)  # A misspelt name shouldn't wait for torch.

    from zoo_core.api import training
    from zoo_core.api.trained import abilities

    settings = dict(map(_parse, assignments))
    for name in settings.keys() & inspect.signature(training.train).parameters.keys():
        raise ZooError(f"{name} isn't an option for --set; see `zoo train --help`")
    settings |= {name: value for name, value in given.items() if value is not None}
    trained = training.train(model, out=out or training.NEW_FOLDER, **settings)
    if trained.path is None:  # Under torchrun, only the leader reports.
        return
    figures = dict(trained.metrics)
    common.print_values(f"Figures on the {figures.pop('split')} split", figures)
    pictures = ", ".join(sorted(path.name for path in trained.path.glob("*.png")))
    click.echo(f"Saved in {trained.path}, with {pictures}")
    path = shlex.quote(str(trained.path))
    if "sample" in abilities(type(trained.model)):
        label = (
            f" --label {shlex.quote(trained.space.classes[-1])}"
            if trained.model.conditional
            else ""
        )
        output = "samples.csv" if len(trained.space.shape) == 1 else "samples.png"
        click.echo(f"Try next: zoo sample {path}{label} -o {output}")
    else:
        click.echo(f"Try next: zoo info {path}")


def _parse(assignment: str) -> tuple[str, Any]:
    from zoo_core.options import canonical

    name, equals, text = assignment.partition("=")
    if not equals:
        raise ZooError(f"--set takes KEY=VALUE, not {assignment!r}")
    name, text = canonical(name), text.strip()
    if text.lower() == "none":
        return name, None
    try:
        return name, json.loads(text)
    except ValueError:
        return name, text

"""Options and printing that several commands share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

device = click.option(
    "--device", default="auto", metavar="D", help="auto (CUDA, then MPS, then the CPU), or one."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def plain(value: Any) -> str:
    """A value as `--set` would take it."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple):
        return ",".join(map(plain, value)) or "[]"
    if isinstance(value, dict):
        return json.dumps(value)
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def print_table(title: str, rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    if not table:
        return
    click.secho(title, bold=True)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        click.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def print_values(title: str, values: Mapping[str, Any]) -> None:
    print_table(title, ((name, plain(value)) for name, value in values.items()))

"""`zoo list` and `zoo info`."""

from typing import Any

import click

import zoo_core
from zoo_core.cli import common
from zoo_core.cli.common import plain, print_table, print_values


@click.command("list")
@common.as_json
def list_(as_json: bool) -> None:
    """List the models, checkpoints, datasets and broken plugins.

    Example: zoo list --json
    """
    listing = zoo_core.catalogue()
    if as_json:
        common.print_json(listing)
        return
    for kind in ("models", "checkpoints", "datasets", "trainers"):
        print_table(kind.title(), ((item["name"], item["summary"]) for item in listing[kind]))
    print_table("Broken plugins", ((item["name"], item["error"]) for item in listing["broken"]))
    if not listing["models"]:
        click.echo("No models are installed; each comes in a plugin.", err=True)


@click.command()
@click.argument("name", metavar="MODEL|REF")
@common.as_json
def info(name: str, as_json: bool) -> None:
    """Show a model's options and presets, or what a checkpoint holds.

    Example: zoo info vae
    """
    found = zoo_core.info(name)
    if as_json:
        common.print_json(found)
    elif "presets" in found:
        _print_model(found)
    else:
        sections = ("data", "options", "recipe", "training", "metrics")
        print_values("Checkpoint", {k: v for k, v in found.items() if v and k not in sections})
        found["data"] = {k: v for k, v in found["data"].items() if v and len(plain(v)) < 200}
        for section in sections:
            print_values(section.title(), found[section])


def _print_model(found: dict[str, Any]) -> None:
    click.echo(f"{found['name']}: {found['summary']}\nIt can: {', '.join(found['abilities'])}")
    for section in ("options", "recipe"):
        rows = [("", "on digits", "on vectors", "")]
        for name, option in found[section].items():
            choices = f" [{'|'.join(map(str, option['choices']))}]" if option["choices"] else ""
            defaults = option["defaults"]
            described = option["description"] + choices
            rows.append((name, plain(defaults["digits"]), plain(defaults["vectors"]), described))
        print_table(f"\n{section.title()} (--set NAME=VALUE)", rows)
    presets = ((name, preset["summary"]) for name, preset in found["presets"].items())
    print_table("\nPresets (--preset NAME)", presets)


COMMANDS = (list_, info)

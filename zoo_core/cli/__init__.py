"""The `zoo` command: options and printing only. Torch is imported once a command needs it."""

from typing import Any

import click

from zoo_core import ZooError, __version__
from zoo_core.cli import browse, train, use


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ZooError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            ctx.exit(130)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="zoo")
def main() -> None:
    """Train and use autoencoders, VAEs and normalizing flows.

    Example: zoo train vae
    """


for command in (*browse.COMMANDS, train.train, *use.COMMANDS):
    main.add_command(command)

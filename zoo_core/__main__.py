"""`python -m zoo_core`, which is how torchrun starts the command."""

from zoo_core.cli import main

main(prog_name="zoo")

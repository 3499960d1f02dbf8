"""What the user sees of training, and their way to stop it."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 5


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Callable[[float, str], None]]:
    """A bar on a terminal, and a line every few seconds in a log."""
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
    live = not quiet and (console.is_terminal or console.is_jupyter)
    text = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(24), TaskProgressColumn(), TimeRemainingColumn(), text)
    printed = time.monotonic()
    with Progress(*columns, console=console, auto_refresh=False, disable=not live) as bar:
        task = bar.add_task("", total=1)

        def show(done: float, description: str) -> None:
            nonlocal printed
            bar.update(task, completed=done, description=description, refresh=True)
            if not live and time.monotonic() - printed > SECONDS_BETWEEN_LINES:
                printed = time.monotonic()
                console.print(f"{done:4.0%} {description}")

        yield show


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM sets the event, so that the step can finish. A second Ctrl-C is at once."""
    asked = threading.Event()

    def note(number: int, frame: object) -> None:
        if asked.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        asked.set()

    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

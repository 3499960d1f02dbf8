"""The errors that users are meant to read."""

from collections.abc import Iterable

MOST_CHOICES_SHOWN = 40


class ZooError(Exception):
    """A problem that the user can fix. The command line prints it with no traceback."""


def choose_from(choices: Iterable[str]) -> str:
    names = list(choices)
    listed = ", ".join(names[:MOST_CHOICES_SHOWN]) or "none"
    if len(names) > MOST_CHOICES_SHOWN:
        listed += f" and {len(names) - MOST_CHOICES_SHOWN} more"
    return f"choose from: {listed}"


def unknown(what: str, name: object, choices: Iterable[str]) -> ZooError:
    """The error for a name that isn't among the valid ones."""
    return ZooError(f"unknown {what} {name!r}; {choose_from(choices)}")


def one_line(error: BaseException) -> str:
    """Another library's exception as part of a sentence."""
    return " ".join(f"{type(error).__name__}: {error}".split())

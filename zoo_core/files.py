"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from zoo_core.errors import ZooError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ZooError(f"can't write {path}: {error.strerror or error}") from error


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def require_vacant(folder: Path, advice: str, disposable: Container[Path] = ()) -> None:
    """Refuse a folder that holds anything but hidden and disposable files."""
    contents = folder.iterdir() if folder.is_dir() else ()
    if folder.is_file() or any(p not in disposable and p.name[0] != "." for p in contents):
        raise ZooError(f"{folder} already exists and is never overwritten; {advice}")

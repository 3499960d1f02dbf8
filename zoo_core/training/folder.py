"""A run's folder: what it was asked to do, its history, and the state to resume from."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import safetensors
from torch import Tensor

from zoo_core import checkpoint, files
from zoo_core.errors import ZooError, one_line

RUNS = Path("runs")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan_file = path / "run.json"
        self.history_file = path / "history.jsonl"
        self.state_file = path / "state.safetensors"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second run out. The system releases the lock however this process ends."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise ZooError(f"another run is training in {self.path}") from None
        except OSError as error:
            raise ZooError(f"can't write to {self.path}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()

    def require_new(self) -> None:
        """A run that ended before it saved any weights left nothing to lose."""
        advice = "continue it with --resume, or choose another --out"
        is_ours = self.plan_file.exists()
        files.require_vacant(self.path, advice, (self.plan_file, self.history_file) * is_ours)

    def read_plan(self) -> dict[str, Any]:
        if (self.path / checkpoint.WEIGHTS).exists() and not self.state_file.exists():
            raise ZooError(
                f"{self.path} has no {self.state_file.name} to resume from; "
                "train on from its weights with --from and a new --out"
            )
        if not self.plan_file.exists():
            raise ZooError(f"there is no run to resume in {self.path}")
        try:
            plan = dict(json.loads(self.plan_file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ZooError(f"{self.plan_file} is damaged: {one_line(error)}") from error
        # Once there is a state, the checkpoint that the run began from is no longer needed.
        return plan | {"start_from": None} if self.state_file.exists() else plan

    def write_plan(self, plan: dict[str, Any]) -> None:
        files.write(self.plan_file, json.dumps(plan, indent=2) + "\n")

    def write_history(self, history: list[dict[str, float]]) -> None:
        files.write(self.history_file, "".join(json.dumps(record) + "\n" for record in history))

    def append_history(self, record: dict[str, float]) -> None:
        with self.history_file.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def write_state(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        # One file, because two can't be replaced together.
        files.write(self.state_file, checkpoint.to_bytes(tensors, {"facts": json.dumps(facts)}))

    def read_state(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        if not self.state_file.exists():
            return None
        try:
            with safetensors.safe_open(self.state_file, "pt") as file:
                names = file.keys()
                tensors = {name: file.get_tensor(name) for name in names}
                return tensors, json.loads(file.metadata()["facts"])
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
            raise ZooError(f"{self.state_file} is damaged: {one_line(error)}") from error


def default_folder(model: str, resume: bool) -> Path:
    """The next free one of runs/NAME, runs/NAME-2 and so on; or the last taken, to resume."""
    numbers = [path.name.removeprefix(f"{model}-") for path in RUNS.glob(f"{model}-*")]
    taken = [int(number) for number in numbers if number.isdecimal()]
    number = max([int((RUNS / model).exists()), *taken]) + (not resume)
    return RUNS / (model if number <= 1 else f"{model}-{number}")

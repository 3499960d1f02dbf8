"""The training loop."""

import math
import time
from collections.abc import Callable
from threading import Event

import torch
from torch import Tensor

from zoo_core.devices import retained_memory, tensor_float_32
from zoo_core.errors import ZooError
from zoo_core.nn import Model, Noise
from zoo_core.training.console import deferred_interrupt, progress_bar
from zoo_core.training.graph import GraphedStep
from zoo_core.training.job import Job, Outcome
from zoo_core.training.state import State
from zoo_core.training.step import Step

SECONDS_BETWEEN_LOOKS = 0.25
SECONDS_BETWEEN_SAVES = 30
# Short epochs are saved less often than each, so that saving takes at most this share of a run.
SAVING_SHARE = 0.02


class AdamTrainer:
    def fit(self, job: Job) -> Outcome:
        with progress_bar(job.quiet) as show, deferred_interrupt() as interrupt, retained_memory():
            return Loop(job, show, interrupt).run()


class Diverged(Exception):
    """Its text names what is no longer finite."""


class Loop:
    def __init__(self, job: Job, show: Callable[[float, str], None], interrupt: Event) -> None:
        self.job, self.show, self.interrupt = job, show, interrupt
        recipe = job.recipe
        if min(recipe.batch_size, len(job.train)) < job.world.size:
            raise ZooError(f"a batch needs an example for each of the {job.world.size} processes")
        self.train = job.train.near(job.device)
        self.sizes = batch_sizes(
            len(job.train), recipe.batch_size * recipe.accumulate, job.world.size
        )
        self.total_steps = recipe.epochs * len(self.sizes) if recipe.epochs else recipe.steps
        self.step = Step(job, terms=list(self.validate(job.model, limit=2)))
        graphed = job.device.type == "cuda" and job.world.size == 1
        self.update = GraphedStep(self.step, self.sizes[0]) if graphed else self.step
        self.state = State(job, self.step)
        self.state.restore()
        self.at = self.state.at
        self.started = time.monotonic() - self.at.seconds
        self.looked = self.saved = self.at.seconds
        self.saving_took, self.interrupted = 0.0, False
        self.folder = job.folder if job.world.leads else None
        if self.folder:
            self.folder.write_history(self.at.history)

    def run(self) -> Outcome:
        outcome = Outcome(self.at.history)
        try:
            while self.progress() < 1 and not self.interrupted and not self.out_of_patience():
                self.train_epoch()
            self.save()
            if self.progress() < 1:
                outcome.ending = "interrupted" if self.interrupted else "stopped early"
        except Diverged as error:
            outcome.ending, outcome.detail = "diverged", f"{error} by step {self.at.step:,}"
        # Weights from the middle of an epoch may be the best. This comes after the last save, so
        # a resumed run goes on as if it had never happened.
        if self.at.batch:
            self.keep_if_best(self.validate(self.state.candidate())["loss"])
        self.job.model.load_state_dict(self.state.best)
        return outcome

    def train_epoch(self) -> None:
        job, at = self.job, self.at
        job.model.train()
        batches = self.train.shuffled(job.recipe.seed, at.epoch + 1).split(self.sizes)
        with tensor_float_32(True):
            for rows in batches[at.batch :]:
                self.train_step(rows)
                if at.batch == len(batches) or self.progress() >= 1:
                    break
                if self.interrupted:
                    return
                if at.seconds - self.looked > SECONDS_BETWEEN_LOOKS:
                    self.look()
                if at.seconds - self.saved > max(SECONDS_BETWEEN_SAVES, self.saving_interval()):
                    self.save()
        self.end_epoch()
        if at.seconds - self.saved > self.saving_interval() and self.progress() < 1:
            self.save()

    def train_step(self, rows: Tensor) -> None:
        job, at = self.job, self.at
        progress = self.progress(ahead=0.5)
        self.step.progress.fill_(progress)
        self.step.optimizer.lr.fill_(job.recipe.lr_at(progress))
        self.update(*self.train.take(self.step.own_rows(rows), job.device), len(rows))
        at.step, at.batch, at.seen = at.step + 1, at.batch + 1, at.seen + len(rows)
        self.state.update_average()
        at.seconds, asked = job.world.largest(
            time.monotonic() - self.started, self.interrupt.is_set()
        )
        self.interrupted = bool(asked)

    def end_epoch(self) -> None:
        at, terms = self.at, self.look()
        if self.step.skipped > at.batch / 2:
            raise Diverged("the gradient was mostly not finite")
        held_out = self.validate(self.state.candidate())
        require_finite(held_out, "validation ")
        at.epoch += 1
        self.keep_if_best(held_out["loss"])
        record = {"epoch": at.epoch, "step": at.step, "seconds": round(at.seconds, 3)}
        record |= {"lr": float(self.step.optimizer.lr), **terms}
        record |= {f"val_{name}": value for name, value in held_out.items()}
        at.history.append(record)
        if self.folder:
            self.folder.append_history(record)
        at.batch = at.seen = 0
        self.step.sums.zero_()
        self.step.skipped.zero_()

    def progress(self, ahead: float = 0.0) -> float:
        if self.job.recipe.time:
            return min(1.0, self.at.seconds / self.job.recipe.time)
        return (self.at.step + ahead) / self.total_steps

    def look(self) -> dict[str, float]:
        """The epoch's mean terms so far. Only this waits for the device, a few times a second."""
        at = self.at
        means = self.job.world.total(self.step.sums) / at.seen
        terms = dict(zip(self.step.terms, means.tolist(), strict=True))
        require_finite(terms)
        if at.seconds - self.looked > SECONDS_BETWEEN_LOOKS or self.progress() >= 1:
            self.looked = at.seconds
            best = f", best validation {at.best_loss:.5g}" if at.history else ""
            self.show(self.progress(), f"epoch {at.epoch + 1}, loss {terms['loss']:.5g}{best}")
        return terms

    @torch.no_grad()
    def validate(self, model: Model, limit: int | None = None) -> dict[str, float]:
        """Mean terms on the held-out examples, with the same noise each time."""
        job, examples = self.job, self.job.validation.head(limit)
        noise = Noise(torch.Generator(job.device).manual_seed(job.recipe.seed))
        model.eval()
        with tensor_float_32(False):
            batches = [
                model.loss(model.space.to_model(stored), y, 1.0, noise)
                for stored, y in examples.batches(model.batch_size(), job.device)
            ]
        means = {name: float(torch.cat([b[name] for b in batches]).mean()) for name in batches[0]}
        return dict(job.world.from_leader(means))

    def keep_if_best(self, loss: float) -> None:
        at = self.at
        if loss < at.best_loss:
            at.best_loss, at.best_epoch, at.best_progress = loss, at.epoch, self.progress()
            self.state.keep_as_best()

    def out_of_patience(self) -> bool:
        at, patience = self.at, self.job.recipe.patience
        waited = at.epoch - at.best_epoch
        if patience is None:
            return not at.batch and waited >= 5 and self.progress() - at.best_progress > 1 / 3
        return 0 < patience <= waited

    def saving_interval(self) -> float:
        return self.saving_took / SAVING_SHARE

    def save(self) -> None:
        if self.at.batch:
            self.look()  # A state that has diverged must not replace a good one.
        start = time.monotonic()
        self.state.save()
        if self.folder:
            self.job.publish(
                self.state.best if self.at.history else self.state.averaged.state_dict()
            )
        (self.saving_took,) = self.job.world.largest(time.monotonic() - start)
        self.saved = self.at.seconds


def batch_sizes(count: int, size: int, processes: int) -> list[int]:
    """An epoch's batches. A remainder too small for batch statistics joins the last full one."""
    sizes = [size] * (count // size)
    if rest := count % size:
        sizes.append(rest + sizes.pop() if sizes and rest < 2 * processes else rest)
    return sizes


def require_finite(terms: dict[str, float], prefix: str = "") -> None:
    broken = [name for name, value in terms.items() if not math.isfinite(value)]
    if broken:
        # The total is broken whenever a part is, so the part says more.
        name = next((name for name in broken if name != "loss"), "loss")
        raise Diverged(f"the {prefix}term {name!r} became {terms[name]}")

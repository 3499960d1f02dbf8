"""`zoo_core.train`: from a model's name and some data to a trained model and its run folder."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from zoo_core import checkpoint
from zoo_core.api.pictures import save_pictures
from zoo_core.api.plan import DEFAULT_DATA, Plan, Request, make_plan
from zoo_core.api.trained import Trained
from zoo_core.data import Examples
from zoo_core.devices import memory_advice, pick_device
from zoo_core.errors import ZooError
from zoo_core.nn import Model
from zoo_core.options import construct
from zoo_core.registry import registry
from zoo_core.tasks.batches import inference
from zoo_core.training.folder import RunFolder, default_folder
from zoo_core.training.job import Job, Outcome
from zoo_core.training.world import joined

INITIAL_ELEMENTS = 2**23
FINAL_EXAMPLES = 10_000
CLOSING_SAMPLES = 4
MEMORY_ADVICE = (
    "lower --batch-size (with --set accumulate=N to keep the same update), or use a smaller network"
)
NEW_FOLDER = Path("<new>")
"""As `out`, the next free runs/MODEL-N; or the latest one, when resuming."""


def train(
    model: str,
    data: Any = None,
    *,
    out: str | Path | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    label: str | None = None,
    start_from: str | Path | None = None,
    resume: bool = False,
    device: str | torch.device = "auto",
    quiet: bool = False,
    **settings: Any,
) -> Trained:
    """Train the model of this name. Files are written only if `out` names a folder.

    `data` is a dataset's name, a path, an array, a pair (examples, labels) or a torch Dataset.
    `settings` are the model's options and the recipe's, such as `latent=8, epochs=5`; they
    override the TOML file `config`, which overrides `preset`.
    """
    if resume and out is None:
        raise ZooError("to resume, pass the run's folder as out")
    request = Request(model, data, settings, label, preset, config, start_from)
    with ExitStack() as stack:
        stack.enter_context(memory_advice(MEMORY_ADVICE))
        world, target = stack.enter_context(joined(pick_device(device)))
        quiet = quiet or not world.leads
        say: Callable[[str], None] = (lambda text: None) if quiet else _notice
        folder = None
        if out is not None and world.leads:
            folder = RunFolder(
                default_folder(model, resume) if out is NEW_FOLDER else Path(out).expanduser()
            )
            if not resume:
                folder.require_new()
        plan = make_plan(
            request, world.from_leader(folder.read_plan() if folder and resume else None)
        )
        trainer = registry().load("trainer", plan.recipe.trainer)()
        fitting, validation = plan.examples.split(plan.recipe.validation, plan.recipe.seed)
        stack.enter_context(_seeded(plan.recipe.seed, target))
        job = Job(_new_model(plan, fitting, target), fitting, validation, plan.recipe, target)
        job.world, job.quiet, job.folder = world, quiet, folder
        if folder:
            stack.enter_context(folder.locked())
            if not resume:
                folder.require_new()  # Another run may have taken it while the data loaded.
            folder.write_plan(plan.record)
            job.publish = lambda weights: checkpoint.save(folder.path, plan.config, weights)

        if data is None and not resume:
            say(f"No data given, so using {DEFAULT_DATA}, the bundled 10,000 real digits.")
        say(
            f"{'Resuming' if resume else 'Training'} {model} "
            f"({sum(p.numel() for p in job.model.parameters()):,} parameters) on {target}: "
            f"{len(fitting):,} {plan.space} from {plan.data_name}, {len(validation):,} held out."
        )
        return _conclude(plan, job, trainer.fit(job), say)


def _notice(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the run, and leave the caller's random numbers as they were."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)
        yield


def _new_model(plan: Plan, fitting: Examples, device: torch.device) -> Model:
    model = construct(plan.model_class, plan.space, plan.config.options, plan.networks).to(device)
    if plan.start_from:
        parent = checkpoint.read_config(plan.start_from)
        try:
            model.load_state_dict(checkpoint.read_weights(plan.start_from, parent))
        except RuntimeError as error:
            raise ZooError(f"these options change the networks of {plan.start_from}") from error
        return model
    count = min(FINAL_EXAMPLES, max(2, INITIAL_ELEMENTS // plan.space.size))
    stored, y = fitting.take(fitting.rows[:count], device)
    with torch.no_grad():
        model.initialize(plan.space.to_model(stored), y)
    return model


def _conclude(plan: Plan, job: Job, outcome: Outcome, say: Callable[[str], None]) -> Trained:
    """Finish the model, save it, and only then do what could fail: figures and pictures."""
    model, path = job.model.eval(), job.folder.path if job.folder else None
    with inference(model):
        batches = job.train.head(FINAL_EXAMPLES).batches(model.batch_size(), job.device)
        model.finalize((plan.space.to_model(stored), y) for stored, y in batches)
    trained = Trained(
        model, plan.config.model_copy(update={"training": _summary(job, outcome)}), path
    )
    trained.history = outcome.history

    def save() -> None:
        if path:
            trained.config = checkpoint.save(path, trained.config, model.state_dict())

    save()
    if outcome.ending == "diverged":
        kept = f"; the last good weights are in {path}" if path else ""
        raise ZooError(f"training diverged: {outcome.detail}{kept}; try a lower --lr")
    if outcome.ending == "interrupted":
        if not path:
            say("Interrupted; returning the best weights so far.")
            return trained
        say(f"Interrupted. The best weights so far are in {path}; continue with --resume.")
        raise KeyboardInterrupt
    if outcome.ending == "stopped early":
        best = trained.config.training["best_epoch"]
        say(f"Stopped early: the validation loss was best after epoch {best}.")

    shown = job.validation if plan.test is None else plan.test
    figures = trained.evaluate(shown, CLOSING_SAMPLES, FINAL_EXAMPLES)
    metrics = {"split": "validation" if plan.test is None else "test", **figures}
    trained.config = trained.config.model_copy(update={"metrics": metrics})
    save()
    if job.world.leads and (diagnosis := model.diagnose(figures)):
        _notice(f"Warning: {diagnosis}.")
    if path:
        save_pictures(trained, shown, path)
    return trained


def _summary(job: Job, outcome: Outcome) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "ending": outcome.ending,
        "examples": len(job.train),
        "device": job.device.type,
    }
    if history := outcome.history:
        best = min(history, key=lambda record: record.get("val_loss", 0))
        summary |= {"epochs": len(history), "best_epoch": best["epoch"]}
        summary |= {name: history[-1][name] for name in ("step", "seconds") if name in history[-1]}
    return summary

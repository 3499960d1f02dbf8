"""zoo, through its public API and with no setting for speed."""

from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

import zoo_core
from benchmarks.common import BATCH, EPOCH, Setup, seconds_per_epoch


def _train(setup: Setup, work: str, rows: int, **settings: Any) -> zoo_core.Trained:
    model, preset = work.split()
    held_out = max(1, rows // 29)  # The share that all of MNIST gives up. Validating is timed too.
    data, share = setup.digits("train", rows + held_out), held_out / (rows + held_out)
    return zoo_core.train(
        model, data, preset=preset, validation=share, device=setup.device, quiet=True, **settings
    )


def epoch(setup: Setup, work: str, rows: int, passes: int, **settings: Any) -> float:
    history = _train(setup, work, rows, epochs=passes, **settings).history
    return seconds_per_epoch([record["seconds"] for record in history], rows)


def inverse(setup: Setup, work: str, count: int) -> float:
    flow, images = _train(setup, work, BATCH, epochs=1), setup.digits("test", count)[0]
    if work.startswith("maf"):
        return setup.seconds(lambda: flow.sample(count))
    return setup.seconds(lambda: flow.log_prob(images))


def importance(setup: Setup, work: str, count: int, samples: int) -> float:
    vae, images = _train(setup, work, BATCH, epochs=1), setup.digits("test", count)[0]
    return setup.seconds(lambda: vae.log_prob(images, samples=samples))


def race(setup: Setup, model: str, goal: float, limit: float) -> tuple[float, float]:
    """The seconds and test figure of the first of ever longer default runs to meet `goal`."""
    data, test, seconds = setup.digits("train")[0], setup.digits("test")[0], limit / 160
    while True:
        trained = zoo_core.train(model, data, time=seconds, device=setup.device, quiet=True)
        figures = trained.evaluate(test, samples=1)
        figure = figures.get("bits_per_dim") or figures["neg_elbo"]
        if figure <= goal or seconds > limit:
            return trained.history[-1]["seconds"], figure
        seconds *= 1.5


def floor(setup: Setup, work: str, **settings: Any) -> float:
    """An epoch's multiply-adds, at the speed of one large matrix product."""
    trained = _train(setup, work, BATCH, epochs=1, **settings)
    examples = trained.examples(setup.digits("train", BATCH))
    stored, y = examples.take(examples.rows, setup.device)
    in_place = {torch.ops.aten.addmm_: lambda _, a, b, **__: 2 * a[0] * a[1] * b[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        trained.model.loss(trained.space.to_model(stored), y)["loss"].sum().backward()
    size = 1024 if setup.device.type == "cpu" else 8192
    square = torch.randn(size, size, device=setup.device)
    rate = 2 * size**3 / setup.seconds(lambda: square @ square, at_least=1)
    return counter.get_total_flops() / rate * EPOCH / BATCH

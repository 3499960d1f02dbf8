"""A trained model, which takes and gives the user's own units."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core import checkpoint, files
from zoo_core.data import Examples
from zoo_core.data.readers import numbers, read
from zoo_core.devices import pick_device
from zoo_core.errors import ZooError, choose_from
from zoo_core.nn import Model, Noise
from zoo_core.protocols import Decoder, Encoder, MixtureSampler, Sampler
from zoo_core.tasks import evaluate
from zoo_core.tasks.batches import gather, inference

NEEDS: dict[str, tuple[type, ...]] = {
    "eval": (),
    "sample": (Sampler,),
    "encode": (Encoder,),
    "decode": (Decoder,),
    "reconstruct": (Encoder, Decoder),
    "interpolate": (Encoder, Decoder),
}


def abilities(model: type[Model]) -> list[str]:
    return [task for task, needs in NEEDS.items() if all(issubclass(model, n) for n in needs)]


class Trained:
    """Wherever a method takes `data`, that is an array, a path, or a dataset's test split.

    A conditional model reads the classes from the data, or from `label`: one for all, or one each.
    """

    def __init__(self, model: Model, config: checkpoint.Config, path: Path | None = None) -> None:
        self.model: Any = model
        """A plain `nn.Module`."""
        self.config, self.path, self.space = config, path, model.space
        self.history: list[dict[str, float]] = []

    def __repr__(self) -> str:
        return f"<Trained {self.config.model} of {self.space}>"

    @property
    def metrics(self) -> dict[str, Any]:
        """The figures measured when training ended."""
        return self.config.metrics

    def save(self, folder: str | Path) -> Path:
        path = Path(folder).expanduser()
        files.require_vacant(path, "choose a new folder")
        self.config = checkpoint.save(path, self.config, self.model.state_dict())
        return path

    def sample(
        self,
        n: int = 64,
        label: Any = None,
        temperature: float = 1.0,
        seed: int | None = None,
        mixture: bool = False,
    ) -> np.ndarray:
        """New examples. With no `label`, classes are drawn as often as they were in training.

        `mixture` draws a VAE's codes from the mixture fitted to them, instead of from its prior.
        """
        self._require("sample")
        if mixture and not isinstance(self.model, MixtureSampler):
            raise ZooError(f"{self.config.model} has no mixture over codes; sample without it")
        if n < 1:
            raise ZooError(f"the number of samples must be at least 1, not {n}")
        if not 0 <= temperature < math.inf:
            raise ZooError(f"the temperature must be 0 or more, not {temperature}")
        if seed is not None and not 0 <= seed < 2**63:
            raise ZooError(f"the seed must be from 0 to 2**63 - 1, not {seed}")
        device = self.model.device
        noise = Noise(None if seed is None else torch.Generator(device).manual_seed(seed))
        draw = self.model.sample_mixture if mixture else self.model.sample
        classes = None if label is None else torch.from_numpy(self._classes(label, n))

        def batches() -> Iterator[np.ndarray]:
            for start in range(0, n, size := self.model.batch_size()):
                count = min(size, n - start)
                y = (
                    self._draw_classes(count, noise)
                    if classes is None
                    else classes[start:][:count].to(device)
                )
                yield self._to_user(draw(count, y, temperature, noise))

        with inference(self.model):
            return gather(batches(), n)

    def encode(self, data: Any, label: Any = None) -> np.ndarray:
        """The code of each example, as N×latent."""
        self._require("encode")
        return self._map(
            self.examples(data, label),
            lambda stored, y: self.model.encode(self.space.to_model(stored), y).cpu().numpy(),
        )

    def decode(self, codes: Any, label: Any = None) -> np.ndarray:
        self._require("decode")
        z = np.atleast_2d(
            read(codes, "test").x if isinstance(codes, str | Path) else numbers(codes, "codes")
        )
        if z.shape[1:] != (self.model.latent,):
            raise ZooError(
                f"the codes have shape {z.shape}, but the model takes N×{self.model.latent}"
            )
        return self._map(
            Examples.of(z, self._optional_classes(label, None, len(z))),
            lambda z, y: self._to_user(self.model.decode(z.float(), y)),
        )

    def reconstruct(self, data: Any, label: Any = None) -> np.ndarray:
        self._require("reconstruct")
        return self._map(self.examples(data, label), self._round_trip)

    def interpolate(self, start: Any, end: Any, steps: int = 10, label: Any = None) -> np.ndarray:
        """`steps` examples along the straight line between two examples' codes.

        For a conditional model, `label` is one class or a pair, and the class is blended too.
        """
        self._require("interpolate")
        if steps < 2:
            raise ZooError(f"an interpolation needs at least 2 steps, not {steps}")
        labels = tuple(label) if isinstance(label, tuple | list) else (label, label)
        ends = [self.examples(*pair) for pair in zip((start, end), labels, strict=True)]
        if any(len(examples) != 1 for examples in ends):
            raise ZooError("each end of an interpolation must be a single example")
        with inference(self.model):
            codes, contexts = [], []
            for examples in ends:
                stored, y = examples.take(examples.rows, self.model.device)
                codes.append(self.model.encode(self.space.to_model(stored), y))
                contexts.append(self.model.context(y, self.model.class_count()))
            shares = torch.linspace(0, 1, steps, device=self.model.device)[:, None]

            def at(share: Tensor) -> np.ndarray:
                y = contexts[0].lerp(contexts[1], share) if self.model.conditional else None
                return self._to_user(self.model.decode(codes[0].lerp(codes[1], share), y))

            return gather(map(at, shares.split(self.model.batch_size())), steps)

    def log_prob(
        self, data: Any, label: Any = None, samples: int = evaluate.DEFAULT_SAMPLES
    ) -> np.ndarray:
        """Each example's log-likelihood in nats: the values whose mean `evaluate` reports."""
        examples = self.examples(data, label)

        def values() -> Iterator[np.ndarray]:
            for terms in evaluate.measure(self.model, examples, samples):
                if "nll" not in terms:
                    raise ZooError(
                        f"{self.config.model} defines no likelihood; use a VAE or a flow"
                    )
                yield -terms["nll"].cpu().numpy()

        with inference(self.model):
            return gather(values(), len(examples))

    def evaluate(
        self,
        data: Any = None,
        samples: int = evaluate.DEFAULT_SAMPLES,
        limit: int | None = None,
        label: Any = None,
    ) -> dict[str, Any]:
        """Test figures with their protocol; by default, on the dataset that it was trained on."""
        if data is None and self.config.dataset is None:
            raise ZooError(
                "this model was trained on your own data; name the test data with --data"
            )
        if limit is not None and limit < 1:
            raise ZooError(f"the limit must be at least 1, not {limit}")
        examples = self.examples(self.config.dataset if data is None else data, label).head(limit)
        with inference(self.model):
            return evaluate.evaluate(self.model, examples, samples)

    def examples(self, data: Any, label: Any = None) -> Examples:
        """`data`, checked against what the model takes."""
        if isinstance(data, Examples):
            return data
        source = read(data, "test", self.config.label, self.space)
        stored = self.space.pack(source.x, source.name)
        found = source.classes() if self.model.conditional and label is None else None
        return Examples.of(stored, self._optional_classes(label, found, len(stored)))

    def _require(self, task: str) -> None:
        if task not in (possible := abilities(type(self.model))):
            raise ZooError(f"{self.config.model} can't {task}; it can: {', '.join(possible)}")

    def _map(self, examples: Examples, task: Callable[[Tensor, Any], np.ndarray]) -> np.ndarray:
        with inference(self.model):
            batches = examples.batches(self.model.batch_size(), self.model.device)
            return gather((task(*batch) for batch in batches), len(examples))

    def _round_trip(self, stored: Tensor, y: Tensor | None) -> np.ndarray:
        return self._to_user(
            self.model.decode(self.model.encode(self.space.to_model(stored), y), y)
        )

    def _to_user(self, x: Tensor) -> np.ndarray:
        if not x.sum().isfinite() and not x.isfinite().all():
            raise ZooError(
                "the model's output isn't finite; use a lower temperature or smaller codes"
            )
        return self.space.to_user(x)

    def _optional_classes(
        self, given: Any, found: np.ndarray | None, count: int
    ) -> np.ndarray | None:
        if given is None and not self.model.conditional:
            return None
        if given is None and found is None:
            raise ZooError(
                f"{self.config.model} is conditional and this data has no labels, "
                f"so give --label; {choose_from(self.space.classes)}"
            )
        return self._classes(found if given is None else given, count)

    def _classes(self, labels: Any, count: int) -> np.ndarray:
        if not self.model.conditional:
            raise ZooError(
                f"this {self.config.model} takes no label; "
                "train a conditional model, such as cvae or a flow with --label"
            )
        indices = self.space.class_indices(labels)
        if len(indices) not in (1, count):
            raise ZooError(f"there are {len(indices):,} labels for {count:,} examples")
        return np.broadcast_to(indices, count).copy()

    def _draw_classes(self, count: int, noise: Noise) -> Tensor | None:
        if not self.model.conditional:
            return None
        counts = self.space.class_counts or [1] * len(self.space.classes)
        weights = torch.tensor(counts, dtype=torch.float32, device=self.model.device)
        return torch.multinomial(weights, count, replacement=True, generator=noise.generator)


def load(
    ref: str | Path, device: str | torch.device = "auto", **networks: torch.nn.Module
) -> Trained:
    """Open a run folder or a pretrained checkpoint.

    A model trained with networks of your own needs new ones of the same shape, by the same names.
    """
    target, folder = pick_device(device), checkpoint.locate(ref)
    model, config = checkpoint.load(folder, networks)
    return Trained(model.to(target), config, folder)

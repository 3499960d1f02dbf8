"""How a model is trained, as opposed to what the model is."""

import math
import re
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def _seconds(duration: object) -> object:
    if not isinstance(duration, str):
        return duration
    part = r"(\d+(?:\.\d+)?)\s*(sec|min|[smh]|$)\s*"
    text = duration.strip().lower()
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("a duration looks like 90s, 5m or 1h30m")
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(part, text))


Duration = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int | None = Field(None, ge=1, description="passes over the training data")
    time: Duration | None = Field(None, description="train for this long instead, such as 5m")
    steps: int = Field(2000, ge=1, description="updates to make, when neither is given")
    batch_size: int = Field(128, ge=1, description="examples in a batch, over all processes")
    accumulate: int = Field(1, ge=1, description="batches whose gradients make one update")
    lr: float = Field(2e-3, gt=0, le=1e30, description="peak learning rate")
    warmup: float = Field(0.03, ge=0, lt=1, description="share of the run over which lr rises")
    decay: Literal["linear", "cosine", "constant"] = Field(
        "linear", description="how lr then falls"
    )
    beta2: float = Field(0.99, ge=0, lt=1, description="decay of Adam's second moment")
    weight_decay: float = Field(0.0, ge=0, description="AdamW's decay of weight matrices")
    clip: float = Field(1.0, ge=0, description="largest gradient norm; 0 for no clipping")
    average: float = Field(0.98, ge=0, lt=1, description="decay of the weight average; 0 for none")
    precision: Literal["fp32", "bf16"] = Field("fp32", description="bf16 is mixed precision")
    validation: float = Field(0.1, gt=0, lt=1, description="share held out, up to 2,000 examples")
    patience: int | None = Field(
        None,
        ge=0,
        description="epochs without a better validation loss before stopping; "
        "0 never stops, and none waits a third of the run",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="seeds the weights, the split and the noise")
    trainer: str = Field("adam", description="a registered trainer")

    def lr_at(self, progress: float) -> float:
        """The learning rate when `progress`, from 0 to 1, of the run is done."""
        if progress < self.warmup:
            return self.lr * progress / self.warmup
        left = (1 - progress) / (1 - self.warmup)
        shapes = {"linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2, "constant": 1.0}
        return self.lr * shapes[self.decay]


# What the papers and tutorials mean by "Adam at batch 128".
TEXTBOOK = {
    "batch_size": 128,
    "warmup": 0.0,
    "decay": "constant",
    "beta2": 0.999,
    "weight_decay": 0.0,
    "clip": 0.0,
    "average": 0.0,
    "patience": 0,
}

"""A checkpoint: a folder of config.json, model.safetensors and README.md. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from zoo_core import files
from zoo_core.card import model_card
from zoo_core.data import Space
from zoo_core.errors import ZooError, one_line, unknown
from zoo_core.nn import Model
from zoo_core.options import Settings, construct, network_names, validated
from zoo_core.registry import registry

FORMAT = 1
CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
# The next config waits under this name while the weights are replaced.
PENDING = ".config.pending.json"


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = FORMAT
    model: str
    options: dict[str, Any]
    own_networks: list[str] = []
    """Modules that the user supplied, and must supply again to load the weights."""
    data: dict[str, Any]
    dataset: str | None = None
    """The named dataset it was trained on. A path is never stored."""
    label: str | None = None
    """The name that the classes had in the training data."""
    recipe: dict[str, Any] = {}
    training: dict[str, Any] = {}
    metrics: dict[str, Any] = {}
    sha256: str = ""


def space_of(description: Mapping[str, Any]) -> Space:
    fields = dict(description)
    return validated(registry().load("space", str(fields.pop("kind", None))), fields)


def describe(space: Space) -> dict[str, Any]:
    return {"kind": space.kind, **space.model_dump(mode="json")}


def to_bytes(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Copies, because safetensors refuses tied and channels-last tensors.
    plain = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    return safetensors.torch.save(plain, metadata)


def save(folder: Path, config: Config, weights: Mapping[str, Tensor]) -> Config:
    """Whenever this is cut short, the folder still loads, as the old checkpoint or the new."""
    content = to_bytes(weights)
    config = config.model_copy(update={"sha256": hashlib.sha256(content).hexdigest()})
    if (folder / PENDING).exists() and _pending_is_current(folder):
        (folder / PENDING).replace(folder / CONFIG)
    files.write(folder / PENDING, config.model_dump_json(indent=2) + "\n")
    files.write(folder / WEIGHTS, content)
    (folder / PENDING).replace(folder / CONFIG)
    files.write(folder / CARD, model_card(config.model_dump(), str(space_of(config.data))))
    return config


def locate(ref: str | Path) -> Path:
    """The folder of a run, or of a pretrained checkpoint that a plugin registers."""
    path = Path(ref).expanduser()
    if path.name in (CONFIG, WEIGHTS):
        path = path.parent
    if (path / WEIGHTS).is_file():
        return path
    pretrained = registry().names("checkpoint")
    if str(ref) in pretrained:
        return Path(registry().load("checkpoint", str(ref)))
    problem = f"has no {WEIGHTS}" if path.exists() else "doesn't exist"
    names = f", or one of: {', '.join(pretrained)}" if pretrained else ""
    raise ZooError(f"{ref} {problem}; give a folder that `zoo train` wrote{names}")


def read_config(folder: Path) -> Config:
    pending = (folder / PENDING).exists() and _pending_is_current(folder)
    return _parse(folder / (PENDING if pending else CONFIG))


def _pending_is_current(folder: Path) -> bool:
    if not (folder / WEIGHTS).exists():
        return False
    return (
        _parse(folder / PENDING).sha256
        == hashlib.sha256((folder / WEIGHTS).read_bytes()).hexdigest()
    )


def _parse(path: Path) -> Config:
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ZooError(f"can't read {path}: {one_line(error)}") from error
    if not isinstance(values, dict) or not isinstance(values.get("format"), int):
        raise ZooError(f"{path} isn't the config of a zoo checkpoint")
    if values["format"] > FORMAT:
        raise ZooError(f"{path} has format {values['format']}, from a newer zoo; upgrade zoo-core")
    try:
        return validated(Config, values)
    except ZooError as error:
        raise ZooError(f"{path} is damaged: {error}") from error


def read_weights(folder: Path, config: Config) -> dict[str, Tensor]:
    content = (folder / WEIGHTS).read_bytes()
    if hashlib.sha256(content).hexdigest() != config.sha256:
        raise ZooError(
            f"{folder / WEIGHTS} is cut short or altered: its SHA-256 isn't the config's"
        )
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise ZooError(f"can't read {folder / WEIGHTS}: {one_line(error)}") from error


def load(folder: Path, networks: Settings) -> tuple[Model, Config]:
    config = read_config(folder)
    model_class = registry().load("model", config.model)
    for name in networks:
        if name not in network_names(model_class):
            raise unknown("network", name, network_names(model_class))
    if missing := [name for name in config.own_networks if name not in networks]:
        arguments = ", ".join(f"{name}=..." for name in missing)
        raise ZooError(
            f"{folder} was trained with your own networks, and a checkpoint holds no code; "
            f"load it from Python with zoo_core.load(path, {arguments})"
        )
    weights = read_weights(folder, config)
    with torch.random.fork_rng(devices=[]):  # Loading mustn't move the caller's random numbers.
        model = construct(model_class, space_of(config.data), config.options, networks)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ZooError(f"the weights in {folder} don't fit: {one_line(error):.300}") from error
    return model.eval(), config

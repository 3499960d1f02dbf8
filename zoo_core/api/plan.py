"""From what the user asked for to everything that defines a run."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo_core import checkpoint, options
from zoo_core.data import Examples, Space
from zoo_core.data.readers import Source, is_named, read
from zoo_core.errors import ZooError
from zoo_core.nn import Model
from zoo_core.options import Settings
from zoo_core.recipe import Recipe
from zoo_core.registry import registry

DEFAULT_DATA = "mnist-mini"
# These decide only when a run ends, so resuming may change them.
EXTENSIBLE = (*options.LENGTHS, "patience")


@dataclass
class Request:
    model: str
    data: Any
    settings: Settings
    label: str | None = None
    preset: str | None = None
    config_file: str | Path | None = None
    start_from: str | Path | None = None


@dataclass
class Plan:
    config: checkpoint.Config
    recipe: Recipe
    space: Space
    model_class: type[Model]
    networks: Settings
    examples: Examples
    test: Examples | None
    data_name: str
    start_from: Path | None
    record: dict[str, Any]
    """What the run folder remembers, in order to resume and to notice a change."""


def make_plan(request: Request, earlier: dict[str, Any] | None) -> Plan:
    """`earlier` is the record of the run being resumed, which fills in what isn't repeated."""
    remembered = earlier or {}
    if remembered.get("model", request.model) != request.model:
        raise ZooError(f"that folder holds a run of {remembered['model']}, not {request.model}")
    model_class = registry().load("model", request.model)
    settings, networks = options.split_networks(model_class, request.settings)
    data = request.data if request.data is not None else remembered.get("data", DEFAULT_DATA)
    if data is None:
        raise ZooError("this run was trained on data in memory; pass the same data to resume it")
    label = request.label or remembered.get("label")
    source = read(data, "train", label)

    origin = request.start_from or remembered.get("start_from")
    start_from = checkpoint.locate(origin) if origin else None
    inherited: Settings = {}
    if start_from:
        parent = checkpoint.read_config(start_from)
        if parent.model != request.model:
            raise ZooError(f"{origin} is a {parent.model} model, not {request.model}")
        space, inherited = checkpoint.space_of(parent.data), parent.options
        if request.label and not space.classes:
            raise ZooError(f"{origin} isn't conditional, so it can't be fine-tuned with --label")
    else:
        space = checkpoint.space_of(earlier["space"]) if earlier else source.describe()

    values, recipe = options.resolve(
        model_class,
        space,
        inherited,
        remembered.get("settings", {}),
        options.preset_settings(model_class, space, request.preset),
        _read_settings(request.config_file),
        _conditioning(request, model_class),
        settings,
    )
    conditional = model_class.conditional or bool(values.get("conditional"))
    if conditional and not start_from and not earlier:
        space = space.with_classes(source.classes())
    examples = _examples(source, space, conditional)
    path = str(Path(data).expanduser().resolve()) if isinstance(data, str | Path) else None
    dataset = source.name if is_named(data) else None
    record = {
        "model": request.model,
        "data": dataset or path,
        "label": label,
        "fingerprint": examples.fingerprint(),
        "start_from": str(start_from.resolve()) if start_from else None,
        "own_networks": sorted(networks),
        "space": checkpoint.describe(space),
        "settings": values | recipe.model_dump(),
    }
    if earlier:
        _require_same(earlier, record)
    config = checkpoint.Config(
        model=request.model,
        options=values,
        own_networks=sorted(networks),
        data=checkpoint.describe(space),
        dataset=dataset,
        label=label,
        recipe=recipe.model_dump(),
    )
    test = _examples(read(data, "test", label), space, conditional) if source.is_split else None
    return Plan(
        config,
        recipe,
        space,
        model_class,
        networks,
        examples,
        test,
        source.name,
        start_from,
        record,
    )


def _conditioning(request: Request, model_class: type[Model]) -> Settings:
    if request.label is None or model_class.conditional:
        return {}
    if "conditional" not in options.schema(model_class).model_fields:
        raise ZooError(
            f"{request.model} can't be conditioned on a label; "
            "leave out --label, or use a conditional model"
        )
    return {"conditional": True}


def _examples(source: Source, space: Space, conditional: bool) -> Examples:
    if conditional and source.labels is None:
        raise ZooError(
            f"a conditional model needs labels, and {source.name} has none; "
            "give an .npz file with the keys x and y, or a pair (x, y) from Python"
        )
    labels = space.class_indices(source.classes()) if conditional else None
    return Examples.of(space.pack(source.x, source.name), labels)


def _read_settings(path: str | Path | None) -> Settings:
    if path is None:
        return {}
    try:
        values = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ZooError(f"can't read {path} as TOML: {error}") from error
    # Tables named after the parts of config.json read the same as keys at the top.
    for table in ("options", "recipe"):
        if isinstance(values.get(table), dict):
            values |= values.pop(table)
    return {options.canonical(name): value for name, value in values.items()}


def _require_same(earlier: dict[str, Any], now: dict[str, Any]) -> None:
    if earlier.get("fingerprint") != now["fingerprint"]:
        raise ZooError("can't resume: the data has changed since the run began")
    if earlier.get("own_networks") != now["own_networks"]:
        raise ZooError(
            f"can't resume: pass the same networks as before: {earlier.get('own_networks')}"
        )
    for name, value in now["settings"].items():
        before = earlier.get("settings", {}).get(name)
        if name not in EXTENSIBLE and before != value:
            raise ZooError(f"can't resume with {name} = {value}: the run began with {before}")

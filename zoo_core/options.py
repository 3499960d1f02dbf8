"""A model's options are its typed constructor arguments. Everything else derives from them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model

from zoo_core.errors import ZooError, unknown
from zoo_core.recipe import Recipe
from zoo_core.registry import registry

if TYPE_CHECKING:
    from zoo_core.data import Space
    from zoo_core.nn import Model

Schema = TypeVar("Schema", bound=BaseModel)
Settings = Mapping[str, Any]
LENGTHS = ("epochs", "time", "steps")


def _listed(value: object) -> object:
    if isinstance(value, str):
        return value.strip("()[]").replace(",", " ").split()
    return [value] if isinstance(value, int) else value


Count = Annotated[int, Field(ge=1, le=2**16)]
Depth = Annotated[int, Field(ge=0, le=256)]
Widths = Annotated[tuple[Count, ...], Field(max_length=64), BeforeValidator(_listed)]


def doc(description: str, **limits: Any) -> Any:
    """Describe a constructor argument: `beta: Annotated[float, doc("KL weight", ge=0)] = 1.0`."""
    return Field(description=description, **limits)


class Preset(NamedTuple):
    """Named values for a model's options and for the recipe."""

    summary: str
    settings: Settings
    on_pixels: Settings = MappingProxyType({})
    """Further values that make sense only for 8-bit images."""


def _arguments(model: type[Model]) -> tuple[list[inspect.Parameter], list[str]]:
    """The constructor's options, and the names of its keyword-only networks."""
    arguments = list(inspect.signature(model, eval_str=True).parameters.values())[1:]
    return (
        [argument for argument in arguments if argument.kind is argument.POSITIONAL_OR_KEYWORD],
        [argument.name for argument in arguments if argument.kind is argument.KEYWORD_ONLY],
    )


def network_names(model: type[Model]) -> list[str]:
    """The arguments through which users pass modules of their own."""
    return _arguments(model)[1]


def schema(model: type[Model]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        option.name: (option.annotation, ... if option.default is option.empty else option.default)
        for option in _arguments(model)[0]
    }
    config = ConfigDict(extra="forbid", allow_inf_nan=False)
    return create_model(model.__name__, __config__=config, **fields)


def validated(form: type[Schema], values: Settings) -> Schema:
    try:
        return form.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
        name = ".".join(str(part) for part in error["loc"] if isinstance(part, str))
        reason = error["msg"].removeprefix("Value error, ")
        given = "" if error["type"] == "missing" else f" = {error['input']!r:.60}"
        raise ZooError(f"bad {name or 'value'}{given}: {reason[0].lower()}{reason[1:]}") from None


def layered(*layers: Settings) -> dict[str, Any]:
    """Later layers win. One that says how long to train replaces what earlier ones said of it."""
    merged: dict[str, Any] = {}
    for layer in layers:
        lengths = [name for name in LENGTHS if layer.get(name) is not None]
        if "epochs" in lengths and "time" in lengths:
            raise ZooError("give the number of epochs or the time, not both")
        if lengths:
            merged.update(epochs=None, time=None)
        merged.update(layer)
    return merged


def preset_settings(model: type[Model], space: Space, name: str | None) -> Settings:
    if name is None:
        return {}
    if name not in model.presets:
        raise unknown("preset", name, model.presets)
    preset = model.presets[name]
    return {**preset.settings, **(preset.on_pixels if space.levels else {})}


def resolve(model: type[Model], space: Space, *layers: Settings) -> tuple[dict[str, Any], Recipe]:
    """Every option and the recipe: the model's suggestion for this data, under the given layers."""
    values = layered(model.suggest(space), *layers)
    known = schema(model).model_fields
    for name in values:
        if name not in known and name not in Recipe.model_fields:
            raise unknown("option", name, [*known, *Recipe.model_fields])
    options = validated(schema(model), {k: v for k, v in values.items() if k in known})
    recipe = validated(Recipe, {k: v for k, v in values.items() if k not in known})
    return model.complete(options.model_dump(mode="json")), recipe


def split_networks(model: type[Model], values: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the settings, which can be stored, from the user's own networks, which can't."""
    names = network_names(model)
    return (
        {name: value for name, value in values.items() if name not in names},
        {name: value for name, value in values.items() if name in names and value is not None},
    )


def construct(model: type[Model], space: Space, options: Settings, networks: Settings) -> Model:
    return model(space, **dict(validated(schema(model), options)), **networks)


def build(name: str, space: Space, /, preset: str | None = None, **settings: Any) -> Model:
    """An untrained model by its registry name, with the defaults that suit `space`."""
    model = registry().load("model", name)
    settings, networks = split_networks(model, settings)
    options, _ = resolve(model, space, preset_settings(model, space, preset), settings)
    return construct(model, space, options, networks)


def canonical(name: str) -> str:
    """An option's name as people type it: `KL-warmup` is `kl_warmup`."""
    return name.strip().lower().replace("-", "_")

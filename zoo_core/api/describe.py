"""`zoo_core.info`: a model's options and presets, or what a checkpoint holds."""

from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from zoo_core import checkpoint, options
from zoo_core.api.trained import abilities
from zoo_core.data import Images, Vectors
from zoo_core.errors import unknown
from zoo_core.recipe import Recipe
from zoo_core.registry import registry

# Defaults follow the data, so they are shown for these two.
TYPICAL = {
    "digits": Images(shape=(1, 28, 28), likelihood="bernoulli"),
    "vectors": Vectors(shape=(10,)),
}


def info(name: str | Path) -> dict[str, Any]:
    models = registry().names("model")
    if name in models:
        return _model_info(str(name))
    if not Path(name).expanduser().exists() and name not in registry().names("checkpoint"):
        raise unknown("model or checkpoint", str(name), models + registry().names("checkpoint"))
    return checkpoint.read_config(checkpoint.locate(name)).model_dump()


def _model_info(name: str) -> dict[str, Any]:
    model = registry().load("model", name)
    suggested = {kind: model.suggest(space) for kind, space in TYPICAL.items()}

    def fields(form: type[BaseModel]) -> dict[str, Any]:
        return {
            option: {
                "defaults": {
                    kind: values.get(option, None if field.is_required() else field.default)
                    for kind, values in suggested.items()
                },
                "description": field.description or "",
                "choices": get_args(field.annotation)
                if get_origin(field.annotation) is Literal
                else (),
            }
            for option, field in form.model_fields.items()
        }

    return {
        "name": name,
        "summary": registry().entry("model", name).spec.summary,
        "abilities": abilities(model),
        "options": fields(options.schema(model)),
        "recipe": fields(Recipe),
        "presets": {
            key: {"summary": preset.summary, "settings": {**preset.settings, **preset.on_pixels}}
            for key, preset in model.presets.items()
        },
    }

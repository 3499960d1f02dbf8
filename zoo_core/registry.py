"""Finds the installed plugins, and keeps a broken one from harming the rest."""

from collections import defaultdict
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from importlib.util import find_spec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, Literal, NamedTuple, get_args

import pluggy

from zoo_core import hooks
from zoo_core.errors import ZooError, one_line, unknown
from zoo_core.hooks import Spec

Kind = Literal["model", "dataset", "trainer", "checkpoint", "space"]


class Entry(NamedTuple):
    spec: Spec
    plugin: str


class Registry:
    def __init__(self) -> None:
        self.entries: dict[Kind, list[Entry]] = defaultdict(list)
        self.broken: dict[str, str] = {}

    def discover(self) -> None:
        for point in entry_points(group="zoo"):
            plugin = point.dist.name if point.dist else point.name
            try:
                self.add(plugin, point.load())
            except (Exception, SystemExit) as error:
                self.broken[plugin] = one_line(error)

    def add(self, plugin: str, hook_holder: ModuleType | object) -> None:
        """Take all of a plugin's specs, or none if any of its hooks fails."""
        # A manager of its own, because pluggy loses every result when one hook raises.
        manager = pluggy.PluginManager("zoo")
        manager.add_hookspecs(hooks)
        manager.register(hook_holder, plugin)
        manager.check_pending()
        if not manager.get_hookcallers(hook_holder):
            raise ZooError("it implements no hook; is @zoo_core.hookimpl missing?")
        found = [
            (kind, _checked(spec))
            for kind in get_args(Kind)
            for specs in getattr(manager.hook, f"zoo_{kind}s")()
            for spec in specs
        ]
        for kind, spec in found:
            self.entries[kind].append(Entry(spec, plugin))

    def names(self, kind: Kind) -> list[str]:
        return sorted({entry.spec.name for entry in self.entries[kind]})

    def entry(self, kind: Kind, name: str) -> Entry:
        claims = [entry for entry in self.entries[kind] if entry.spec.name == name]
        if not claims:
            broken = f" (broken plugins: {', '.join(self.broken)})" if self.broken else ""
            raise ZooError(f"{unknown(kind, name, self.names(kind))}{broken}")
        if len(claims) > 1:
            plugins = " and ".join(sorted(entry.plugin for entry in claims))
            raise ZooError(f"the {kind} {name!r} is claimed by {plugins}; uninstall one")
        return claims[0]

    def load(self, kind: Kind, name: str) -> Any:
        spec, plugin = self.entry(kind, name)
        try:
            return resolve_name(spec.target)
        except Exception as error:
            raise ZooError(f"{plugin} can't load the {kind} {name!r}: {one_line(error)}") from error


def _checked(spec: object) -> Spec:
    if not isinstance(spec, Spec) or not all(isinstance(field, str) for field in spec):
        raise ZooError(f"a hook returned {spec!r} where a zoo_core.Spec of strings belongs")
    module = spec.target.partition(":")[0]
    if not _exists(module):
        raise ZooError(f"{spec.name!r} points at {module}, which doesn't exist")
    return spec


def _exists(module: str) -> bool:
    """Looks on disk, because `find_spec` would import the parent packages, and torch with them."""
    top, *inner = module.split(".")
    found = find_spec(top)
    for name in inner:
        found = found and PathFinder.find_spec(name, list(found.submodule_search_locations or ()))
    return found is not None


@cache
def registry() -> Registry:
    """The registry of this process, discovered on first use."""
    found = Registry()
    found.discover()
    return found


def catalogue() -> dict[str, list[dict[str, str]]]:
    """Everything installed, as `zoo list --json` prints it."""
    found = registry()
    kinds: tuple[Kind, ...] = ("model", "checkpoint", "dataset", "trainer")
    listing = {
        f"{kind}s": [
            {"name": spec.name, "summary": spec.summary, "plugin": plugin}
            for spec, plugin in sorted(found.entries[kind])
        ]
        for kind in kinds
    }
    listing["broken"] = [{"name": name, "error": error} for name, error in found.broken.items()]
    return listing

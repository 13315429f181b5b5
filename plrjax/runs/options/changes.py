"""Applies changes to a ``RunConfig``: finds the sections in use, and checks names and types."""

import dataclasses
from collections.abc import Mapping
from types import GenericAlias
from typing import Any, TypeAlias

import jax

from plrjax._core.errors import blaming, refusing
from plrjax.runs.methods import entries
from plrjax.runs.methods.base import Method
from plrjax.runs.methods.fields import Options
from plrjax.runs.options import dotted
from plrjax.runs.options.dotted import Option

Config: TypeAlias = Any  # A RunConfig, whose own `replace` calls `changed`.

# The options that may differ between the stretches of a resumed run.
BUDGETS = ("updates", "env_steps", "earlier_budgets")
HOUSEKEEPING = (
    *("checkpoint_seconds", "checkpoint_every", "devices", "shard"),
    *("tensorboard", "wandb", "wandb_project", "measure", "plrjax_version"),
)


def changed(
    config: Config,
    changes: Mapping[str, Any],
    merge_tables: bool = True,
    imports: bool = True,
    later: Mapping[str, Any] | None = None,
) -> Config:
    """Returns a config with changes, as ``replace`` does, for names that need not be identifiers.

    Args:
        merge_tables: Whether a table among the changes adds to the old one, or replaces it.
        imports: If false, the sections of a user's methods stay as plain tables.
        later: Changes that are to follow. The methods that they name count as in use.
    """
    given, known = dotted.flatten(changes, config), dotted.options(config)
    if "sweep" in given:
        with refusing("sweep: "):
            swept = dotted.convert("sweep", given["sweep"], dict[str, Any])
            given["sweep"] = dotted.flatten(swept, config)
    if imports:
        methods = _named_methods(config, known, given)
        if later:
            methods |= _named_methods(config, known, given | dotted.flatten(later, config))
        config = _with_sections(config, _own_sections(methods))
        known = dotted.options(config)
    else:
        unknown = (x for x in (*given, *given.get("sweep", ())) if x not in known and "." in x)
        known |= dict.fromkeys(unknown, Option(None, Any, {}))
    return dotted.assign(config, _checked(config, known, given, merge_tables))


def _named_methods(
    config: Config, known: dict[str, Option], given: dict[str, Any]
) -> dict[str, Method]:
    """Returns the methods that a config names once it has these changes. This imports them."""

    def words(name: str) -> list[str]:
        if name in given.get("sweep", ()):
            return jax.tree.leaves(_swept(name, given["sweep"][name], known[name]))
        if name in given:
            return jax.tree.leaves(_converted(name, given[name], known[name]))
        is_swept = name in config.sweep and given.get("sweep") != {}
        return jax.tree.leaves(config.sweep[name] if is_swept else known[name].value)

    naming = [name for name, option in known.items() if "names" in option.metadata]
    methods, names = {}, [name for name in naming if "." not in name]
    for name in names:  # It grows with the options of each method that is found.
        kind = known[name].metadata["names"]
        # An unknown name is refused when the method is built.
        for word in (x for x in words(name) if ":" in x or x in entries.TABLES[kind]):
            methods[f"{kind} {word}"] = method = entries.find(config, kind, word)
            names += [x for x in naming if x.partition(".")[0] in method.options and x not in names]
    return methods


def _own_sections(methods: Mapping[str, Method]) -> dict[str, type]:
    """Returns the sections of these methods that are not plrjax's, by their names."""
    found, namesakes = dict(entries.SECTIONS), set()
    for name, method in methods.items():
        for section, cls in method.options.items():
            if (other := found.setdefault(section, cls)) is cls:
                continue
            # A class gives up a section whose name another method has, and keeps its own defaults.
            written = [x for x in (other, cls) if not issubclass(x, Options)]
            if section in entries.SECTIONS or written[1:]:
                raise ValueError(f"{name}: another method has a section {section!r}")
            found[section] = written[0] if written else other
            namesakes |= set() if written else {section}
    return {k: x for k, x in found.items() if k not in entries.SECTIONS and k not in namesakes}


def _with_sections(config: Config, own: Mapping[str, type]) -> Config:
    """Returns a config that has plrjax's sections and these of the user's, and no others."""
    blank = type(config)(preset="")
    sections = dict(blank.sections)
    for name, cls in own.items():
        with blaming("the section", repr(name)):
            words = [name, *(field.name for field in dataclasses.fields(cls))]
            if hasattr(blank, name) or not all(x.isidentifier() and x.islower() for x in words):
                raise ValueError("it needs a name of its own, and all names in lower case")
            sections[name] = cls()
            dotted.kinds(cls)  # Its annotations must be readable.
    sections |= {k: x for k, x in config.sections.items() if type(x) is type(sections.get(k))}
    gone = tuple(f"{name}." for name in config.sections.keys() - sections.keys())
    sweep = {name: x for name, x in config.sweep.items() if not name.startswith(gone)}
    return dataclasses.replace(config, sections=sections, sweep=sweep)


def _checked(
    config: Config, known: dict[str, Option], given: dict[str, Any], merge_tables: bool
) -> dict[str, Any]:
    """Returns the changes in their options' types, with the further changes that they imply."""
    sweep = given.pop("sweep", None)
    given = {name: _converted(name, x, _option(name, x, known)) for name, x in given.items()}
    if sweep is not None:
        with refusing("sweep: "):
            options = {name: _option(name, x, known) for name, x in sweep.items()}
        given["sweep"] = {name: _swept(name, x, options[name]) for name, x in sweep.items()}

    implied: dict[str, Any] = {"sweep": {k: v for k, v in config.sweep.items() if k not in given}}
    if given.get("updates") or given.get("env_steps"):
        implied |= {"updates": 0, "env_steps": 0, "earlier_budgets": ()}
    is_new_space = given.get("space", config.space) != config.space
    if is_new_space or given.get("box"):  # A table by dimension keeps those that still exist.
        kept = {} if is_new_space else config.box | given["box"]
        for name, (table, _, metadata) in known.items():
            if metadata.get("by_dimension"):
                implied[name] = {k: x for k, x in table.items() if k in kept}
    for name, value in given.items():
        if isinstance(value, dict) and value and merge_tables:
            given[name] = implied.get(name, known[name].value) | value
    return implied | given


def _option(name: str, value: Any, known: dict[str, Option]) -> Option:
    """Returns the option of a name, or raises with the likeliest meaning of that name."""
    if name in known:
        return known[name]
    sections = sorted({x.partition(".")[0] for x in known if "." in x})
    if name in sections:
        raise TypeError(f"{name} is a section, and takes a table of options; got {value!r}")
    if (section := name.rpartition(".")[0]) and section not in sections:
        hint = f"no method of this run has that section, and {dotted.nearest(section, sections)!r}"
        raise ValueError(f"unknown option {name!r}; {hint} is the nearest")
    near = [x for x in (*known, *sections) if not section or x.partition(".")[0] in (section, x)]
    hint = dotted.nearest(name, near)
    raise ValueError(f"unknown option {name!r}; did you mean {hint!r}?")


def _converted(name: str, value: Any, option: Option) -> Any:
    def lower(x: Any) -> Any:
        return x.lower() if isinstance(x, str) and ":" not in x else x

    value = dotted.convert(name, value, option.kind)
    is_caseless = option.metadata.get("caseless") and not isinstance(value, dict)
    return jax.tree.map(lower, value) if is_caseless else value


def _swept(name: str, values: Any, option: Option) -> tuple[Any, ...]:
    if name in ("preset", "sweep", *BUDGETS, *HOUSEKEEPING):
        raise TypeError(f"sweep: {name} cannot be swept; give each value a run of its own")
    kind = GenericAlias(tuple, (option.kind, ...))
    return _converted(f"sweep.{name}", values, option._replace(kind=kind))

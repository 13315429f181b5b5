"""The methods that options can name: ours by these tables, and a user's by ``module:attribute``."""

import dataclasses
import operator
from typing import Any

from plrjax import Curriculum, LearningProgress, MoPPS, Sequential, Uniform
from plrjax._core import checks
from plrjax._core.config import Config
from plrjax._core.errors import blaming
from plrjax.agents import Agent
from plrjax.runs import imports
from plrjax.runs.methods import (
    combined,
    dqn,
    forecast,
    paired,
    plr,
    ppo,
    rewind,
    scores,
    sfl,
    teachers,
)
from plrjax.runs.methods.base import Method, Setup, of_class
from plrjax.runs.methods.fields import options_of, section_name
from plrjax.scoring.scores import SCORES
from plrjax.training import Learner

CURRICULA = {
    "uniform": of_class(Uniform),
    "sequential": of_class(Sequential),
    "rewind": rewind.REWIND,
    "forecast": forecast.FORECAST,
    "plr": plr.PLR,
    "robust-plr": plr.ROBUST_PLR,
    "accel": plr.ACCEL,
    "sfl": sfl.SFL,
    "task-forecast": forecast.TASK_FORECAST,
    "mopps": of_class(MoPPS, options_of(MoPPS, "mopps")),
    "learning-progress": of_class(
        LearningProgress, options_of(LearningProgress, "learning_progress")
    ),
    "alp-gmm": teachers.ALP_GMM,
    "adr": teachers.ADR,
    "doraemon": teachers.DORAEMON,
    "paired": paired.PAIRED,
    "mixture": combined.MIXTURE,
    "stages": combined.STAGES,
}
AGENTS = {"ppo": ppo.PPO, "dqn": dqn.DQN}
TABLES = {
    "agent": AGENTS,
    "curriculum": CURRICULA,
    "score": {name: Method(lambda setup, name=name: name) for name in SCORES} | scores.SCORES,
}
SECTIONS = {k: x for table in TABLES.values() for m in table.values() for k, x in m.options.items()}

_NAMED_BY = {"agent": "agent", "curriculum": "curriculum", "score": "plr.score"}
_RESULTS = {"curriculum": (Curriculum, Learner), "agent": (Agent,)}


def find(config: Any, kind: str, name: str) -> Method:
    """Returns the entry of a method by its name, for a ``RunConfig``.

    A user's attribute may be an entry, a class, the method itself, or a function that makes it.
    """
    checks.one_of("kind", kind, TABLES)
    if ":" not in name:
        checks.one_of(_NAMED_BY[kind], name, TABLES[kind])
        return TABLES[kind][name]
    found = imports.find(kind, name)
    if isinstance(found, Method):
        return found
    if Config in getattr(found, "__mro__", ()):
        section = section_name(found).lstrip("_")
        section = f"own_{section}" if hasattr(type(config)(preset=""), section) else section
        return of_class(
            found, options_of(found, section), lambda setup: config.return_range or None
        )
    if kind == "score" or not callable(found):
        return Method(lambda setup: found)
    return Method(lambda setup: found(setup.env.action_space if kind == "agent" else setup.space))


@dataclasses.dataclass(frozen=True)
class Builder:
    """Builds methods from the sections of a ``RunConfig``, and notes which options they read.

    An option that no method reads has no effect on the run.

    Attributes:
        read: For each option that has been read, the kind and the name of the method that read it.
    """

    config: Any
    read: dict[str, tuple[str, str]]

    def make(self, setup: Setup, kind: str, name: str | None) -> Any:
        checks.one_of("kind", kind, TABLES)
        name = name or operator.attrgetter(_NAMED_BY[kind])(self.config)
        method, options = find(self.config, kind, name), []
        for section, cls in method.options.items():
            own = self.config.sections.get(section)
            own = own if isinstance(own, cls) else cls()
            noting = _Noting(own, section, self.read, (kind, name.rpartition(":")[2]))
            # A user's code gets the options themselves. It may read any, even while it is traced.
            for field in dataclasses.fields(cls) if ":" in name else ():
                getattr(noting, field.name)
            options.append(own if ":" in name else noting)
        if ":" not in name:
            return method.build(setup, *options)
        with blaming(kind, name):
            made = method.build(setup, *options)
        if not isinstance(made, kinds := _RESULTS.get(kind, (object,))):
            got = type(made).__name__
            raise TypeError(f"{kind} {name} must give a plrjax {kinds[0].__name__}, got a {got}")
        return made


@dataclasses.dataclass(frozen=True)
class _Noting:
    """Stands in for a section's options, and notes the reader of each one."""

    _options: Any
    _section: str
    _read: dict[str, tuple[str, str]]
    _reader: tuple[str, str]

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._options, name)
        self._read[f"{self._section}.{name}"] = self._reader
        return value

"""What an entry of a method is, and what it is given to build from."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from jax.sharding import Mesh

from plrjax import Box, Curriculum, Finite, Space
from plrjax._core import checks
from plrjax._core.config import Config
from plrjax._core.errors import refusing
from plrjax._core.types import Private
from plrjax.agents import Agent
from plrjax.envs import Env
from plrjax.runs.methods.fields import Options, changed_fields, field_types, options_of

_HOW_TO_GET = {
    Finite: "a fixed set of levels: num_tasks must be at least 1",
    Box: "levels from a Box, as the option box makes",
}


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a run gives a method to build from.

    Attributes:
        env: The environment to train in.
        space: The levels to train on: a ``Finite`` of ``num_tasks`` of them, or if that is 0,
            ``endless``.
        endless: The space that the preset or the option ``space`` gives.
        num_actors: The environments that each agent plays at once.
        num_steps: The steps of each actor in a rollout.
        return_range: The lowest and the highest return, or ``None`` if they are not known.
        encoder: A function from a batch of observations to features, if the run has one.
        network: The linen module that the option ``network`` names, if any.
        mesh: The devices that the actors are to be spread over, if there are several.
        features: What a model of outcomes should see of a level, if the preset knows.
    """

    env: Env
    space: Space
    endless: Space
    num_actors: int
    num_steps: int
    return_range: tuple[float, float] | None
    encoder: Any
    network: Any
    mesh: Mesh | None
    builder: Private[Any] = dataclasses.field(repr=False)  # An `entries.Builder`.
    features: Any = None
    measured_range: Private[Callable[[], Any]] = dataclasses.field(kw_only=True, repr=False)

    def make(self, kind: str, name: str | None = None) -> Any:
        """Builds another method with the run's options, such as ``setup.make("agent")``.

        Args:
            kind: ``"curriculum"``, ``"agent"`` or ``"score"``.
            name: The method's name, as the option of that kind takes it. By default, the run's own.

        Returns:
            The curriculum, the agent or the score.
        """
        return self.builder.make(self, kind, name)


@dataclasses.dataclass(frozen=True)
class Method:
    """A curriculum, an agent or a score that takes more to build than calling its class.

    A class needs no such entry: its fields are its options. An entry is for a method that is made
    of several parts, or needs the environment. Name it as ``module:attribute``, and its flags, its
    sections in TOML, ``--help``, the checks of types and sweeps all follow.

    >>> import plrjax
    >>> @dataclasses.dataclass(frozen=True)
    ... class Options:
    ...     share: float = 0.25
    >>> def build(setup, options):
    ...     parts = [plrjax.Uniform(setup.space), setup.make("curriculum", "plr")]
    ...     return plrjax.Mixture(parts, [options.share, 1 - options.share])
    >>> diluted = Method(build, {"diluted": Options})  # It has the flag --diluted.share.

    Attributes:
        build: Takes a ``Setup``, and then the options of each section in order. For a curriculum
            it returns a ``Curriculum``, or a ``Learner`` to run in place of the ``Trainer``. For an
            agent it returns an ``Agent``, and for a score a ``Score``. It is called several times,
            and a float option that is swept is then a traced scalar.
        options: A dataclass for each section, by the section's name. Every field needs a default,
            and gets its help from ``Attributes:`` or ``metadata={"help": ...}``. Its type is
            ``bool``, ``int``, ``float`` or ``str``, any of those ``| None``, or a
            ``tuple[X, ...]`` or ``dict[str, X]`` of them.
            The class of a curriculum stands for a dataclass of its fields.
    """

    build: Callable[..., Any]
    options: Mapping[str, type] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        checks.function("build", self.build, "(setup, *options)")
        is_table = isinstance(self.options, Mapping)
        if not (is_table and all(map(dataclasses.is_dataclass, self.options.values()))):
            raise TypeError(f"options must map sections' names to dataclasses, got {self.options}")
        generated = {
            section: options_of(cls, section)
            for section, cls in self.options.items()
            if Config in cls.__mro__ and _needs_an_argument(cls)
        }
        object.__setattr__(self, "options", {**self.options, **generated})


def decided(options: Any, **usual: bool) -> dict[str, bool]:
    """Returns the named options, with the usual value for each that is ``None``."""
    return {k: x if getattr(options, k) is None else getattr(options, k) for k, x in usual.items()}


def entry(build: Callable[..., Any], *options: type[Options]) -> Method:
    """Returns the entry of one of plrjax's own methods, whose options know their sections."""
    return Method(build, {cls._section: cls for cls in options})


def of_class(cls: type, options: type[Options] | None = None, range_of: Any = None) -> Method:
    """Returns the entry of a method that is built by calling its class with its options.

    Args:
        range_of: A function from the setup to a curriculum's ``return_range``, if not the setup's.
    """

    takes_first = issubclass(cls, Curriculum) or _needs_an_argument(cls)

    def build(setup: Setup, *own: Any) -> Any:
        first = [setup.env.action_space if issubclass(cls, Agent) else space_for(cls, setup)]
        given = changed_fields(*own, cls) if own else {}  # type: ignore[call-arg]
        takes_range = inspect.signature(cls).parameters.get("return_range")
        if issubclass(cls, Curriculum) and takes_range and takes_range.default is None:
            given["return_range"] = range_of(setup) if range_of else setup.return_range
        is_ours = cls.__module__.startswith("plrjax.")  # Our errors start with a field.
        with refusing(f"{options._section}." if options and is_ours else f"{cls.__name__}: "):
            return cls(*first * takes_first, **given)

    return entry(build, options) if options and dataclasses.fields(options) else Method(build)  # type: ignore[arg-type]


def space_for(cls: type, setup: Setup) -> Space:
    """Returns the run's fixed or endless levels, whichever a curriculum's annotation allows."""
    kind = field_types(cls).get("space")
    if kind not in _HOW_TO_GET or isinstance(setup.space, kind):
        return setup.space
    if isinstance(setup.endless, kind):
        return setup.endless
    got = type(setup.endless).__name__
    raise ValueError(f"{cls.__name__} needs {_HOW_TO_GET[kind]}; the run has a {got}")


def _needs_an_argument(cls: type) -> bool:
    return any(x.default is x.empty for x in inspect.signature(cls).parameters.values())

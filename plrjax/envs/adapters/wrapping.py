"""Which of a suite's wrappers an adapter takes off, steps through, or refuses."""

from typing import Any, NamedTuple

# Words in the names of wrappers whose work `rollout` does. Users copy and rename the suites' own.
_RESETTING = ("AutoReset", "Vmap", "EpisodeWrapper")


def layers(outer: Any, inner: str, kind: Any = object) -> list[Any]:
    """Returns an object's wrappers from the outermost inwards, and last the object itself.

    Args:
        outer: An environment or a buffer, wrapped or not.
        inner: The attribute in which a wrapper keeps what it wraps.
        kind: The base class of the wrappers. An object of another class is not opened.
    """
    is_wrapper = isinstance(outer, kind) and inner in getattr(outer, "__dict__", ())
    return [outer, *layers(getattr(outer, inner), inner, kind)] if is_wrapper else [outer]


class KnownWrappers(NamedTuple):
    """The wrappers of one suite that its adapter understands, by the names of their classes.

    Attributes:
        packages: The packages of the suite's own classes. Any other class is the user's.
        inner: The attribute in which a wrapper keeps its environment.
        removed: The wrappers that are taken off, since they only reset, batch or count steps, which
            plrjax does itself.
        kept: The wrappers that the adapter steps through, as it does through a user's wrapper.
    """

    packages: tuple[str, ...]
    inner: str
    removed: tuple[str, ...]
    kept: tuple[str, ...]

    def is_unchanged(self, env: Any) -> bool:
        """Returns whether the environment and all its wrappers are of the suite's own classes."""
        return all(self._owns(type(layer)) for layer in layers(env, self.inner))

    def unwrap(self, env: Any) -> tuple[Any, list[Any]]:
        """Returns the environment to step, and the outer wrappers that were taken off it.

        Raises:
            ValueError: If a wrapper can be neither taken off nor kept. The message names it.
        """
        *wrappers, core = layers(env, self.inner)
        removed = []
        while wrappers and self._is_among(type(wrappers[0]), self.removed):
            removed.append(wrappers.pop(0))
        for wrapper in wrappers:
            self._check_kept(type(wrapper), outermost=type(wrappers[0]))
        return (wrappers[0] if wrappers else core), removed

    def _check_kept(self, wrapper: type, outermost: type) -> None:
        name, reason = wrapper.__name__, "plrjax batches, counts steps and resets"
        if self._is_among(wrapper, self.removed):
            raise ValueError(
                f"env has a {name} inside its {outermost.__name__}; leave the {name} out, since "
                f"{reason}"
            )
        if "DomainRandomization" in name:
            raise ValueError(
                f"env has a {name}, whose randomization_fn plrjax cannot follow; leave it out, and "
                "make the physics a level, as in Box({'gravity': (5, 15), 'mass_scale': (0.5, 2)})"
            )
        if self._owns(wrapper) and name not in self.kept:
            raise ValueError(
                f"env has a {name}, which plrjax does not understand; leave it out. Of this "
                f"suite's wrappers, plrjax takes {', '.join(self.removed + self.kept)}"
            )
        bases = " ".join(cls.__name__ for cls in wrapper.__mro__)
        if self.removed and any(word in bases for word in _RESETTING):
            raise ValueError(
                f"env has a {name}, which by its name or its base class resets, batches or counts "
                f"steps, and may do more; leave that part out, since {reason}"
            )

    def _owns(self, cls: type) -> bool:
        return cls.__module__.partition(".")[0] in self.packages

    def _is_among(self, cls: type, names: tuple[str, ...]) -> bool:
        return self._owns(cls) and cls.__name__ in names

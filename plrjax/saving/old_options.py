"""The defaults that a stored config of a run has for the options that are newer than it.

A new option needs a line here only if its default differs from how runs behaved without it.
"""

from typing import Any

DEFAULTS = {"ppo.mask_actions": False, "dqn.mask_actions": False}


def of_section(section: str) -> dict[str, Any]:
    """Returns the old defaults of one section, by their names within it."""
    prefix = f"{section}."
    return {k.removeprefix(prefix): x for k, x in DEFAULTS.items() if k.startswith(prefix)}

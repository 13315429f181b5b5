"""How long a run is to be, which may change when it is resumed.

The learning rate follows the budget, so a config lists the budgets that its run had earlier. That
is what lets it reproduce a run that was extended.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from plrjax.runs.options.config import RunConfig


class Budget(NamedTuple):
    """The updates and the environment steps at which a run ends. 0 sets no limit."""

    updates: int
    env_steps: int

    def is_spent(self, update: int, env_steps: Callable[[], list[int]]) -> bool:
        """Returns whether all replicas are done. ``env_steps`` is slow, and is seldom called."""
        if 0 < self.updates <= update:
            return True
        return self.env_steps > 0 and min(env_steps()) >= self.env_steps


def check(config: RunConfig) -> None:
    for entry in config.earlier_budgets:
        if len(entry) != 3 or min(entry) < 0 or not any(entry[1:]) or max(entry) > 2**53:
            raise ValueError(
                f"each of earlier_budgets must be [last update, updates, env_steps], got {entry}"
            )
    if not config.updates and not config.env_steps:
        raise ValueError("the run needs a budget: updates or env_steps must be at least 1")


def at(config: RunConfig, update: int) -> Budget:
    """Returns the budget that an update is made under."""
    earlier = (Budget(*budget) for last, *budget in config.earlier_budgets if update <= last)
    return next(earlier, Budget(config.updates, config.env_steps))


def is_final(config: RunConfig, update: int) -> bool:
    """Returns whether this update's budget is the run's last."""
    return all(update > last for last, *_ in config.earlier_budgets)


def continued(config: RunConfig, stored: RunConfig, update: int, used: Budget) -> RunConfig:
    """Gives a config the earlier budgets of a stored run, which made ``update`` under ``used``."""
    history = stored.earlier_budgets
    if (config.updates, config.env_steps) != (stored.updates, stored.env_steps):
        history = tuple(entry for entry in history if entry[0] < update)
    config = dataclasses.replace(config, earlier_budgets=history)
    if update and at(config, update) != used:
        history = (*(entry for entry in history if entry[0] < update), (update, *used))
    return dataclasses.replace(config, earlier_budgets=history)

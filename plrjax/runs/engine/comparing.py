"""Turns a config into the sweep that ``plrjax compare`` trains."""

from plrjax import Seeds
from plrjax.runs.options.config import RunConfig
from plrjax.runs.options.presets import make_problem

NUM_SEEDS = 5  # The fewest, unless a flag says how many. With three, few gaps get a verdict.


def beside_uniform(config: RunConfig, is_named: bool) -> RunConfig:
    """Returns a sweep of ``uniform`` and the curricula that suit the task, on equal steps.

    Those are the curricula that the config sweeps, if it does. Otherwise they are Rewind, Forecast
    if a level is more than a seed, and the config's own curriculum.

    Args:
        is_named: Whether the user named the config's own curriculum, which then joins any sweep.
    """
    names = config.sweep.get("curriculum")
    if names is None:
        has_features = not isinstance(make_problem(config).space, Seeds)
        names = (*["forecast"] * has_features, "rewind", config.curriculum)
    sweep = {
        "curriculum": tuple(dict.fromkeys(("uniform", *names, *[config.curriculum] * is_named)))
    }
    return in_steps(config.replace(sweep=sweep))


def in_steps(config: RunConfig) -> RunConfig:
    """Turns a budget of updates into one of steps, since scouts make updates cost unequal steps."""
    budgets = config.env_steps, config.updates * config.num_actors * config.num_steps
    return config.replace(env_steps=min(filter(None, budgets), default=0))

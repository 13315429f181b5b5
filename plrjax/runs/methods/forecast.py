"""The entries of Forecast, over any space and over a list of tasks."""

from functools import partial
from typing import Any

from plrjax import Forecast, TaskForecast
from plrjax._core.config import part
from plrjax._core.errors import refusing
from plrjax.runs import imports
from plrjax.runs.methods.base import Setup, entry, space_for
from plrjax.runs.methods.fields import Options


class ForecastOptions(Options, section="forecast", of=[Forecast]):
    """The options of the curriculum forecast.

    Attributes:
        features: What the model sees of a level: preset (the preset's features, if it has any),
            level (the level's own numbers) or module:attribute.
    """

    features: str = "preset"


class TaskForecastOptions(Options, section="task_forecast", of=[TaskForecast]):
    """The options of the curriculum task-forecast.

    Attributes:
        features: What the model sees of a level: preset (the preset's features, if it has any),
            level (the level's own numbers) or module:attribute.
    """

    features: str = "preset"


def _build(cls: Any, section: str, setup: Setup, options: Options) -> Any:
    name, named = options.features, {"preset": setup.features, "level": None}
    if name not in named and ":" not in name:
        raise ValueError(
            f"{section}.features must be preset, level or module:attribute, got {name!r}"
        )
    features = named[name] if name in named else imports.find(f"{section}.features", name)
    space = space_for(cls, setup)
    with refusing(f"{section}."):
        return part(options, cls, space=space, features=features, return_range=setup.return_range)


FORECAST = entry(partial(_build, Forecast, "forecast"), ForecastOptions)
TASK_FORECAST = entry(partial(_build, TaskForecast, "task_forecast"), TaskForecastOptions)

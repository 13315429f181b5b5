"""The entry of Forecast."""

import dataclasses

from plrjax import Forecast
from plrjax._core.config import part
from plrjax._core.errors import refusing
from plrjax.runs import imports
from plrjax.runs.methods.base import Method, Setup, option

_OWN = {field.name: field.default for field in dataclasses.fields(Forecast)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ForecastOptions:
    """The options of ``plrjax.Forecast``."""

    features: str = option(
        "preset", "what the model sees: preset, level (its own numbers) or module:attribute"
    )
    outcome: str = option(_OWN["outcome"], "to predict: return, success or both (the smaller)")
    hardness: float = option(_OWN["hardness"], "higher favours levels with lower outcomes")
    sharpness: float = option(_OWN["sharpness"], "of the choice among candidates; 0: even")
    uniform_prob: float = option(_OWN["uniform_prob"], "share of new levels drawn plainly")
    num_candidates: int = option(_OWN["num_candidates"], "for each level drawn")
    num_edits: int = option(_OWN["num_edits"], "most between a parent and its child; 0: none")
    history_size: int = option(_OWN["history_size"], "latest draws that the model is fitted to")
    hidden_sizes: tuple[int, ...] = option(_OWN["hidden_sizes"], "layers of the model")
    learning_rate: float = option(_OWN["learning_rate"], "of the model")
    replay_prob: float = option(_OWN["replay_prob"], "share of draws that are replays")
    capacity: int = option(_OWN["capacity"], "size of the buffer")


def _build(setup: Setup, options: ForecastOptions) -> Forecast:
    named = {"preset": setup.features, "level": None}
    if options.features not in named and ":" not in options.features:
        raise ValueError(
            f"forecast.features must be preset, level or module:attribute, got {options.features!r}"
        )
    features = named.get(options.features)
    if options.features not in named:
        features = imports.find("forecast.features", options.features)
    with refusing("forecast."):
        own = {"space": setup.space, "features": features, "return_range": setup.return_range}
        return part(options, Forecast, **own)


METHOD = Method(_build, {"forecast": ForecastOptions})

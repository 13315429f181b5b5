"""Loads a state of format 2 whose prompts had other features than ``prompt_space`` gives now."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from plrjax.saving import snapshots
from plrjax.saving.descriptions import describe

NOTICE = (
    "this state was saved when prompt_space made other features of long or shared text, so plrjax "
    "cannot check that the prompts are the same. Each prompt keeps its record, and a model of "
    "their features starts anew"
)


def carried_over(saved: Any, config: Any, state: Any) -> Any:
    """Returns a ``state_dict`` that fits today's features, or ``saved`` itself if it needs nothing.

    A model that was fitted to the old features is replaced by the one in ``state``.
    """
    if not isinstance(saved, dict) or saved.get("format_version") != 2:
        return saved
    columns = _recounted_columns(getattr(config, "space", None))
    endings = tuple(f".levels['features'][{name!r}]" for name in columns)
    changed = {
        name: text
        for name, text in (describe(config) if columns else {}).items()
        if name.endswith(endings) and saved["config"].get(name, text) != text
    }
    if not changed:
        return saved
    pairs = zip(saved["leaves"], saved["arrays"], strict=True)
    kept = [(leaf, x) for leaf, x in pairs if ".model." not in leaf[0]]
    pairs = zip(*snapshots.take(state)[:2], strict=True)
    leaves, arrays = zip(
        *kept, *((leaf, x) for leaf, x in pairs if ".model." in leaf[0]), strict=True
    )
    return saved | {"config": saved["config"] | changed, "leaves": leaves, "arrays": arrays}


def _recounted_columns(space: Any) -> list[str]:
    """Returns the columns of a prompt space whose features may differ from those of format 2.

    That format counted shared text, and only a text's first 8 kB. Once shared text is taken off,
    the shortest row has a length of 0.
    """
    levels = getattr(space, "levels", None)
    features = levels.get("features") if isinstance(levels, Mapping) else None
    return [
        name
        for name, x in (features.items() if isinstance(features, Mapping) else ())
        if getattr(x, "dtype", None) == np.uint8 and x.ndim == 2
        if x[:, 0].min() == 0 or x[:, 0].max() >= int(16 * np.log1p(8192))
    ]

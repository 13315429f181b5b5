"""Finds the model that is using an environment or a buffer. SB3 gives neither a link to it."""

import inspect

from stable_baselines3.common.base_class import BaseAlgorithm


def calling_model(*methods: str) -> BaseAlgorithm | None:
    """Returns the model whose method of one of these names is on the call stack, if any."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in methods:
            model = frame.f_locals.get("self")
            if isinstance(model, BaseAlgorithm):
                return model
        frame = frame.f_back
    return None

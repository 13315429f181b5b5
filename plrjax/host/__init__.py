"""For loops outside JAX: objects that keep their own state, and take and give NumPy arrays.

``plrjax.host.gymnasium``, ``torch``, ``trl`` and ``sb3`` each need the extra of that name.
"""

from plrjax.host.actor import Actor
from plrjax.host.prompts import prompt_space
from plrjax.host.stateful import Stateful

__all__ = ["Actor", "Stateful", "prompt_space"]

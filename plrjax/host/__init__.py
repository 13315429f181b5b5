"""For loops outside JAX: objects that keep their own state, and take and give NumPy arrays.

The wrappers for Gymnasium are in ``plrjax.host.gymnasium``, which needs the extra of that name.
"""

from plrjax.host.actor import Actor
from plrjax.host.stateful import Stateful

__all__ = ["Actor", "Stateful"]

"""The defaults that a stored config of a run has for the options that are newer than it.

A new option needs a line here only if its default differs from how runs behaved without it.
"""

DEFAULTS = {"ppo": {"mask_actions": False}, "dqn": {"mask_actions": False}}

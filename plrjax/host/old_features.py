"""Moved to ``plrjax.saving.old_features``."""

from plrjax.saving.old_features import NOTICE, carried_over

__all__ = ["NOTICE", "carried_over"]

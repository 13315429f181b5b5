"""The entry of SFL."""

import plrjax
from plrjax._core import checks
from plrjax._core.config import part
from plrjax._core.errors import refusing
from plrjax.runs.methods.base import Setup, entry
from plrjax.runs.methods.fields import Options


class SFLOptions(Options, section="sfl", of=[plrjax.SFL]):
    """The options of the curriculum sfl. The defaults suit a run far shorter than its paper's.

    Attributes:
        search_every: The updates from one search to the next. The first update searches.
        search_steps: How many steps each candidate level is played for.
        num_scouts: How many candidates are played at a time, which bounds a search's memory.
    """

    num_candidates = 256
    capacity = 32
    search_every = 25
    search_steps: int = 800
    num_scouts: int = 256


@refusing("sfl.")
def _build(setup: Setup, options: SFLOptions) -> plrjax.SFL:
    sfl = part(options, plrjax.SFL, space=setup.space, return_range=setup.return_range)
    num_scouts = min(options.num_scouts, options.num_candidates)
    checks.size("search_steps times sfl.num_scouts", options.search_steps * num_scouts)
    return sfl.replace(num_scouts=num_scouts)


SFL = entry(_build, SFLOptions)

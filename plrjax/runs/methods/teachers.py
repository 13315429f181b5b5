"""The entries of ALP-GMM, ADR and DORAEMON."""

from typing import Any

import plrjax
from plrjax._core import checks
from plrjax._core.config import part
from plrjax._core.errors import refusing
from plrjax.runs.methods.base import Setup, entry, of_class, space_for
from plrjax.runs.methods.fields import Options, option
from plrjax.spaces import by_dimension


class ALPGMMOptions(Options, section="alp_gmm", of=[plrjax.ALPGMM], without=["bootstrap"]):
    """The options of the curriculum alp-gmm.

    Attributes:
        num_bootstrap: How many draws are scored before the first fit. 0 takes fit_rate.
        bootstrap_mean: Until the first fit, draws are Gaussian in these dimensions, around these
            means.
        bootstrap_std: The standard deviation of those Gaussian draws, as a share of each
            dimension's width.
    """

    num_bootstrap: int = 0
    bootstrap_mean: dict[str, float] = option({})
    bootstrap_std: float = 0.1


class ADROptions(Options, section="adr", of=[plrjax.ADR]):
    """The options of the curriculum adr. An outcome is a scaled return, or a success flag.

    Attributes:
        step_size: How far a bound moves at a time, as a share of the box's width.
        start: The task that the bounds start at. A dimension that it lacks starts at its middle.
    """

    start: dict[str, float] = option({}, by_dimension=True)


class DORAEMONOptions(Options, section="doraemon", of=[plrjax.DORAEMON]):
    """The options of the curriculum doraemon. An outcome is a scaled return, or a success flag."""


def _alp_gmm(setup: Setup, options: ALPGMMOptions) -> plrjax.ALPGMM:
    box: Any = space_for(plrjax.ALPGMM, setup)
    bootstrap = {}
    with refusing("alp_gmm."):
        checks.size("num_bootstrap", options.num_bootstrap, minimum=0)
        for name, mean in by_dimension(box, "bootstrap_mean", options.bootstrap_mean).items():
            low, high = box.bounds[name]
            checks.within(f"bootstrap_mean[{name!r}]", mean, low, high)
            checks.non_negative("bootstrap_std", options.bootstrap_std)
            bootstrap[name] = mean, options.bootstrap_std * (high - low)
        own = {"bootstrap": bootstrap, "num_bootstrap": options.num_bootstrap or None}
        return part(options, plrjax.ALPGMM, space=box, return_range=setup.return_range, **own)


ALP_GMM = entry(_alp_gmm, ALPGMMOptions)
ADR = of_class(plrjax.ADR, ADROptions, lambda setup: setup.measured_range())
DORAEMON = of_class(plrjax.DORAEMON, DORAEMONOptions, lambda setup: setup.measured_range())

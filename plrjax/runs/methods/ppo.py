"""The entry of PPO, plain or multi-task."""

from typing import Any

from plrjax import Finite, agents
from plrjax._core import checks
from plrjax._core.config import part
from plrjax._core.errors import refusing
from plrjax.agents import ActorCritic, MultiTaskPPO, SplittingNetwork, TrunkNetwork
from plrjax.agents.cells import CELLS
from plrjax.envs import Discrete
from plrjax.runs import imports
from plrjax.runs.methods.base import Setup, decided, entry
from plrjax.runs.methods.fields import Options


class PPOOptions(Options, section="ppo", of=[ActorCritic, agents.PPO], without=["name"]):
    """The options of the agent ppo and its network.

    Attributes:
        cell: The recurrent cell: none, gru, lstm or module:attribute.
        normalize_observations: Whether to normalise observations by their running mean and
            variance. With none, they are normalised unless the run has an encoder or your network.
        scale_rewards: Whether to learn values in units of the typical discounted return. With none,
            they are learned so unless the run has a multi-task network.
    """

    hidden_sizes = (32, 32)
    cell: str = "none"
    normalize_observations: bool | None = False
    scale_rewards: bool | None = False
    learning_rate = 3e-3
    num_epochs = 2


class MultiTaskOptions(Options, section="multi_task"):
    """The options of ppo for several tasks, as in the preset multi-task.

    Attributes:
        sharing: How tasks share the network: trunk, splitting, or shared, which never splits. With
            none, the agent is plain PPO.
        head_layers: For a trunk, how many of ppo.hidden_sizes, from the last, are in each task's
            head.
        task_input: For a trunk, whether the shared layers also see the task.
        max_copies: For splitting, the copies that each layer has room for.
        split_threshold: A layer splits where the tasks' gradients differ by this many times their
            noise.
    """

    sharing: str = "none"
    head_layers: int = 0
    task_input: bool = False
    max_copies: int = 4
    split_threshold: float = 5.0


def _build(setup: Setup, options: PPOOptions, multi_task: MultiTaskOptions) -> agents.PPO:
    sharing = multi_task.sharing
    checks.one_of("multi_task.sharing", sharing, ("none", "shared", "trunk", "splitting"))
    if setup.network is not None and not hasattr(setup.network, "initial_memory"):
        raise TypeError("the network needs an initial_memory method for ppo")
    if sharing == "none":
        return _ppo(setup, options, is_multi_task=False)
    actions, tasks, sizes = setup.env.action_space, setup.endless, options.hidden_sizes
    is_plain = options.cell == "none" and setup.network is None
    if not (is_plain and isinstance(tasks, Finite) and isinstance(actions, Discrete)):
        raise ValueError(
            f"multi_task.sharing {sharing} needs a Finite space of tasks, as in the preset "
            "multi-task, discrete actions, and no ppo.cell or network of yours; or set it to none"
        )
    if setup.builder.config.encoder:
        raise ValueError("encoder has no effect on a multi-task network")
    ppo = _ppo(setup, options, is_multi_task=True)
    with refusing("multi_task."):
        network: Any
        shape, threshold = (len(tasks), actions.n + 1), 0.0
        if sharing == "trunk":
            checks.size("head_layers", multi_task.head_layers, minimum=0, maximum=len(sizes))
            cut = len(sizes) - multi_task.head_layers
            network = TrunkNetwork(*shape, sizes[:cut], sizes[cut:], multi_task.task_input)
        elif sharing == "splitting":
            checks.size("max_copies", multi_task.max_copies)
            network = SplittingNetwork(*shape, sizes, multi_task.max_copies)
            threshold = multi_task.split_threshold
        else:
            network = SplittingNetwork(*shape, sizes, max_copies=1)
        return part(ppo, MultiTaskPPO, network=network, split_threshold=threshold)


@refusing("ppo.")
def _ppo(setup: Setup, options: PPOOptions, is_multi_task: bool) -> agents.PPO:
    # An encoder or a user's network may read observations as codes, which normalising destroys.
    is_flat = not is_multi_task and setup.encoder is None and setup.network is None
    scales = decided(options, normalize_observations=is_flat, scale_rewards=not is_multi_task)
    if setup.network is not None:
        return part(options, agents.PPO, network=setup.network, **scales)
    cell: Any = None if options.cell == "none" else options.cell
    if ":" in options.cell:
        cell = imports.module("cell", options.cell, "the memory's size", options.memory_size)
    else:
        checks.one_of("cell", options.cell, ("none", *CELLS))
    shape = options.hidden_sizes, cell, options.memory_size
    network = ActorCritic(setup.env.action_space, *shape, setup.encoder, options.continuous)
    return part(options, agents.PPO, network=network, **scales)


PPO = entry(_build, PPOOptions, MultiTaskOptions)

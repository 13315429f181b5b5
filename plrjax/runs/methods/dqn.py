"""The entry of DQN, with its replay buffer."""

from typing import Any

import plrjax
from plrjax import agents
from plrjax._core import checks
from plrjax._core.config import part
from plrjax._core.errors import refusing
from plrjax.agents import QNetwork
from plrjax.envs.base import time_limit_of
from plrjax.replay.hindsight import STRATEGIES
from plrjax.runs.methods.base import Setup, decided, entry
from plrjax.runs.methods.fields import Options

BUFFERS: dict[str, Any] = {
    "uniform": plrjax.UniformReplay,
    "prioritized": plrjax.PrioritizedReplay,
    "ranked": plrjax.RankedReplay,
    "unreal": plrjax.UnrealReplay,
    "balanced": plrjax.BalancedReplay,
}


# The run sets the first, and has no demonstrations. The buffers differ in the others' defaults.
_NOT_OPTIONS = ("fields", "num_streams", "demo_bonus", "stratified", "eps", "axis")


class DQNOptions(Options, section="dqn", of=[QNetwork, agents.DQN], without=["final_beta", "name"]):
    """The options of the agent dqn and its network.

    Attributes:
        normalize_observations: Whether to normalise observations by their running mean and
            variance. That helps on some tasks, and stops all learning on others, such as Acrobot.
        scale_rewards: Whether to divide rewards by the standard deviation of the discounted return.
            With none, they are divided unless the run has hindsight.
    """

    normalize_observations: bool = False
    scale_rewards: bool | None = False


class ReplayOptions(
    Options,
    section="replay",
    of={
        plrjax.PrioritizedReplay: "",
        plrjax.RankedReplay: "ranked, unreal",
        plrjax.BalancedReplay: "balanced",
        plrjax.FrameReplay: "with num_frames",
    },
    without=_NOT_OPTIONS,
):
    """The options of DQN's replay buffer.

    Attributes:
        capacity: The steps that the buffer holds.
        buffer: The kind of buffer: uniform, prioritized, ranked, unreal or balanced.
        final_beta: The value that replay.beta, the exponent of the importance weights, rises to by
            the run's end.
        num_frames: If observations are stacks of this many frames, each frame is stored only once.
        hindsight: Which reached goals to relabel steps with: none, final, future or episode.
        hindsight_share: The share of drawn steps that hindsight relabels.
    """

    buffer: str = "prioritized"
    capacity: int = 100_000
    normalize_by = "batch"
    final_beta: float = 1.0
    num_frames = 0
    hindsight: str = "none"
    hindsight_share: float = 0.8


def _build(setup: Setup, options: DQNOptions, replay: ReplayOptions) -> agents.DQN:
    with refusing("replay."):
        checks.one_of("buffer", replay.buffer, BUFFERS)
        kind, given = BUFFERS[replay.buffer], {"num_streams": setup.num_actors}
        if replay.buffer in ("uniform", "balanced"):  # Weights would undo a balanced buffer's work.
            given |= {"beta": kind.beta, "normalize_by": kind.normalize_by}
        buffer = part(replay, kind, **given)
        if (final_beta := None if replay.buffer == "balanced" else replay.final_beta) is not None:
            checks.fraction("final_beta", final_beta)
        checks.size("num_frames", replay.num_frames, minimum=0)
        if replay.num_frames:
            buffer = plrjax.FrameReplay(buffer, replay.num_frames, axis=-1, spare=replay.spare)
        checks.one_of("hindsight", replay.hindsight, ("none", *STRATEGIES))
        if replay.hindsight != "none":
            buffer = _in_hindsight(buffer, setup.env, replay)
    with refusing("dqn."):
        actions: Any = setup.env.action_space
        network = setup.network or QNetwork(actions, options.hidden_sizes, setup.encoder)
        scales = decided(options, scale_rewards=replay.hindsight == "none")
        return part(
            options, agents.DQN, network=network, replay=buffer, final_beta=final_beta, **scales
        )


def _in_hindsight(buffer: plrjax.Replay, env: Any, options: ReplayOptions) -> plrjax.Replay:
    limit = time_limit_of(env)
    if not (hasattr(env, "achieved") and hasattr(env, "relabel") and limit):
        raise ValueError(
            "hindsight needs an environment with achieved, relabel and max_steps, as in the "
            f"preset hindsight; got a {type(env).__name__}. A wrapper passes only the last on, "
            "since it may change what a step shows or pays"
        )
    checks.fraction("hindsight_share", share := options.hindsight_share)
    return plrjax.HindsightReplay(
        buffer, env.achieved, env.relabel, limit, options.hindsight, share=share
    )


DQN = entry(_build, DQNOptions, ReplayOptions)

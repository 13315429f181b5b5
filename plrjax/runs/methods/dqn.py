"""The entry of DQN, with its replay buffer."""

import dataclasses
import types
from typing import Any

from plrjax import (
    BalancedReplay,
    PrioritizedReplay,
    RankedReplay,
    UniformReplay,
    UnrealReplay,
)
from plrjax._core import checks
from plrjax._core.config import part
from plrjax._core.errors import refusing
from plrjax.agents import DQN, QNetwork
from plrjax.runs.methods.base import Method, Setup, option

BUFFERS: dict[str, Any] = {
    "uniform": UniformReplay,
    "prioritized": PrioritizedReplay,
    "ranked": RankedReplay,
    "unreal": UnrealReplay,
    "balanced": BalancedReplay,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNOptions:
    """The options of ``plrjax.agents.DQN`` and its ``QNetwork``."""

    hidden_sizes: tuple[int, ...] = option((64, 64), "layers of the Q-network")
    learning_rate: float = option(2e-3, "Adam's rate at the start; it falls linearly to 0")
    gamma: float = option(0.99, "discount")
    n_step: int = option(3, "rewards that a target sums before it bootstraps")
    batch_size: int = option(128, "items in a gradient step")
    num_batches: int = option(32, "gradient steps after each rollout")
    min_size: int = option(1000, "items to store before any learning")
    target_rate: float = option(0.05, "how far the target network moves after a gradient step")
    epsilon: float = option(0.01, "final chance of a random action, and that of evaluation")
    exploration_updates: int = option(20, "updates over which that chance falls from 1")
    gae_lambda: float = option(0.95, "lambda of the advantages that curricula score by")
    max_grad_norm: float = option(10.0, "gradients are clipped to this global norm")
    normalize_observations: bool = option(False, "by their running mean and variance")
    scale_rewards: bool = option(False, "by the running spread of the discounted return")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """The options of DQN's replay buffer."""

    buffer: str = option("prioritized", f"{', '.join(BUFFERS)} (terminations against the rest)")
    capacity: int = option(100_000, "steps that the buffer holds")
    alpha: float = option(0.6, "prioritized, ranked: exponent of the priority")
    beta: float = option(0.4, "prioritized, ranked, unreal: first exponent of the weights")
    final_beta: float = option(1.0, "the same at the end of the run")
    normalize_by: str = option("batch", "weights are over the largest in the batch or the buffer")
    rerank_every: int = option(32, "ranked, unreal: gradient steps between sorts; 1: exact")


def _build(setup: Setup, options: DQNOptions, replay: ReplayOptions) -> DQN:
    with refusing("replay."):
        checks.one_of("buffer", replay.buffer, BUFFERS)
        checks.fraction("final_beta", replay.final_beta)
        # The plain buffers take no exponents. Weights would undo a balanced buffer's work.
        is_plain = replay.buffer in ("uniform", "balanced")
        own = types.SimpleNamespace(capacity=replay.capacity) if is_plain else replay
        buffer = part(own, BUFFERS[replay.buffer], num_streams=setup.num_actors)
    final_beta = None if replay.buffer == "balanced" else replay.final_beta
    with refusing("dqn."):
        network = QNetwork(setup.env.action_space, options.hidden_sizes, setup.encoder)
        network = setup.network or network
        return part(options, DQN, network=network, replay=buffer, final_beta=final_beta)


METHOD = Method(_build, {"dqn": DQNOptions, "replay": ReplayOptions})

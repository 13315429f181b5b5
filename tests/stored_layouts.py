"""What a checkpoint relies on: the names of its arrays, and the problem of its preset.

`python -m tests.stored_layouts` prints what tests/stored_layouts.txt pins.
"""

import jax
import jax.numpy as jnp

import plrjax
from plrjax import runs
from plrjax.agents import PPO, ActorCritic, ObservationEncoder
from plrjax.envs import Discrete
from plrjax.runs.options import presets
from plrjax.runs.suites import SUITES
from plrjax.saving.descriptions import describe
from tests.runs.helpers import agent_of

KEY = jax.random.key(0)


def leaves(make):
    found = jax.tree_util.tree_leaves_with_path(jax.eval_shape(make))
    return " ".join(f"{jax.tree_util.keystr(path)}:{x.dtype}{list(x.shape)}" for path, x in found)


def lines():
    box = plrjax.Box({"x": (0.0, 1.0)})
    tasks = plrjax.Finite(jnp.arange(5))
    for curriculum in (
        *(kind(box) for kind in (plrjax.Uniform, plrjax.ACCEL, plrjax.SFL, plrjax.ADR)),
        plrjax.PLR(box, score="learnability"),
        plrjax.ALPGMM(box, warm_start=True),
        plrjax.DORAEMON(box),
        plrjax.Sequential(tasks),
        plrjax.Forecast(box),
        plrjax.Rewind(plrjax.envs.BitFlipping(3), plrjax.Uniform(plrjax.envs.RandomBits(3))),
        *(kind(tasks) for kind in (plrjax.TaskForecast, plrjax.MoPPS, plrjax.LearningProgress)),
        *(plrjax.TaskPLR(tasks, score=score) for score in ("max_mc", "learnability")),
    ):
        yield f"{type(curriculum).__name__} {leaves(lambda c=curriculum: c.init(KEY, 3))}"
    for replay in (
        *(kind(100, num_streams=2) for kind in (plrjax.UniformReplay, plrjax.PrioritizedReplay)),
        *(plrjax.RankedReplay(100, rerank_every=every) for every in (1, 9)),
        *(plrjax.UnrealReplay(100, rerank_every=every) for every in (1, 9)),
        plrjax.BalancedReplay(100),
    ):
        yield f"{type(replay).__name__} {leaves(lambda r=replay: r.init(0.0))}"
    plain, stack = plrjax.UniformReplay(10, num_streams=2), jnp.zeros(4)
    item = {"observation": stack, "next_observation": stack, "done": False, "memory": 0.0}
    frames, sequences = plrjax.FrameReplay(plain), plrjax.SequenceReplay(plain)
    for replay in (
        sequences,
        plrjax.HindsightReplay(frames, dict, lambda x, goal: x, 3, "episode"),
    ):
        yield f"{type(replay).__name__} {leaves(lambda r=replay: r.init(item))}"
    for name in sorted(presets.PRESETS.keys() - {"custom", *SUITES}):
        yield from _of_preset(runs.preset(name))
    network = ActorCritic(Discrete(2), (4,), encoder=ObservationEncoder())
    scaled = PPO(network, normalize_observations=True, scale_rewards=True)
    yield f"PPO {leaves(lambda: scaled.init(KEY, (jnp.zeros((16, 16, 3)), jnp.zeros(99))))}"


def _of_preset(config):
    problem = presets.make_problem(config)
    facts = describe((problem.space, problem.max_steps, problem.return_range))
    yield f"{config.preset} {' '.join(facts.values())}"

    agent = agent_of(config)

    def start():
        observation, _ = problem.env.reset(KEY, problem.space.sample(KEY))
        state = agent.init(KEY, observation)
        return state.replace(replay=None) if config.agent == "dqn" else state

    yield f"{config.preset} {leaves(start)}"


if __name__ == "__main__":
    print(*lines(), sep="\n")

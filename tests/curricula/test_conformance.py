"""What every curriculum promises. A new one joins by adding a line to CURRICULA."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax import (
    ACCEL,
    ADR,
    ALPGMM,
    DORAEMON,
    PLR,
    SFL,
    Box,
    Curriculum,
    Finite,
    Forecast,
    Generated,
    LearningProgress,
    Mixture,
    MoPPS,
    Rewind,
    Sequential,
    Stages,
    TaskForecast,
    TaskPLR,
    Teacher,
    Trajectory,
    Uniform,
    Until,
)
from tests.helpers import KEY, assert_lowers_for_accelerators
from tests.rewind.envs import Lock

NUM_STEPS, NUM_ACTORS = 6, 4
FINITE = Finite({"x": np.linspace(0, 1, 10, dtype=np.float32)})
BOX = Box({"x": (0.0, 1.0)})


def scaled(x):
    return Finite({"x": x * FINITE.levels["x"]})


# Each is built from one float, which the sweep varies. Levels are {"x": a number in [0, 1]}.
CURRICULA = {
    "uniform-box": lambda x: Uniform(Box({"x": (0.0, x)})),
    "uniform-finite": lambda x: Uniform(scaled(x)),
    "uniform-generated": lambda x: Uniform(Generated(lambda k: {"x": x * jax.random.uniform(k)})),
    "sequential": lambda x: Sequential(scaled(x)),
    "task-plr": lambda x: TaskPLR(FINITE, score="max_mc", rho=0.3, temperature=x),
    "robust-task-plr": lambda x: TaskPLR(FINITE, robust=True, rho=0.5, temperature=x),
    "plr": lambda x: PLR(BOX, capacity=6, replay_prob=x, evict="lowest_weight"),
    "robust-plr": lambda x: PLR(
        FINITE, robust=True, score="learnability", capacity=6, replay_prob=(x + 1) / 3
    ),
    "accel": lambda x: ACCEL(BOX, capacity=12, min_fill=x, num_edits=2, num_scouts=3),
    "unscouted-accel": lambda x: ACCEL(BOX, robust=False, capacity=6, edit_prob=x, num_edits=1),
    "forecast": lambda x: Forecast(BOX, capacity=6, history_size=8, hidden_sizes=(4,), hardness=x),
    "task-forecast": lambda x: TaskForecast(FINITE, history_size=3, hidden_sizes=(4,), hardness=x),
    "mopps": lambda x: MoPPS(FINITE, decay=x, num_candidates=2),
    "progress": lambda x: LearningProgress(FINITE, rate=x / 2),
    "sfl": lambda x: SFL(BOX, num_candidates=10, capacity=3, search_every=3, replay_prob=x),
    "alp-gmm": lambda x: ALPGMM(
        BOX, fit_rate=12, history_size=4, max_components=2, uniform_prob=x / 2
    ),
    "adr": lambda x: ADR(
        BOX, {"x": 0.9}, low_threshold=0.0, step_size=x / 2, queue_size=2, return_range=(0, 1)
    ),
    "doraemon": lambda x: DORAEMON(
        BOX, success_return=0.4, max_kl=x / 2, round_size=3, return_range=(0, 1)
    ),
    "mixture": lambda x: Mixture([CURRICULA["robust-plr"](1.0), Uniform(BOX)], weights=[x, 0.5]),
    # This loop plays no environment, so Rewind only passes it on. tests/rewind has the rest.
    "rewind": lambda x: Rewind(Lock(2), CURRICULA["robust-plr"](x), capacity=1, trail_size=4),
    "stages": lambda x: Stages([Uniform(BOX), CURRICULA["sfl"](1.0)], [Until(steps=100 * x)]),
}
SCOUTS = {"robust-task-plr", "robust-plr", "accel", "sfl", "mixture", "rewind", "stages"}
BASELINES = {"uniform-box", "uniform-finite", "uniform-generated", "sequential"}


@pytest.fixture(params=CURRICULA)
def name(request):
    return request.param


def play(key, levels, pay=lambda x: x):
    noise = jax.random.uniform(key, (NUM_STEPS, len(levels["x"])))
    done = noise < 0.3
    reward = jnp.where(done, pay(levels["x"])[None], 0)
    return Trajectory(reward, done, done & False, value=noise, advantage=noise - reward)


def step(curriculum, state, key, play=play):
    scout_key, sample_key, play_key = jax.random.split(key, 3)
    state = curriculum.scout(scout_key, state, play)
    state, drawn = curriculum.sample(sample_key, state, NUM_ACTORS)
    state = curriculum.update(state, drawn, play(play_key, drawn.levels))
    return state, (drawn.levels, curriculum.metrics(state))


def run(curriculum, key):
    state = curriculum.init(key, NUM_ACTORS)
    return jax.lax.scan(functools.partial(step, curriculum), state, jax.random.split(key, 8))


def play_one_side(key, levels, side):
    """Only the levels above (side 1) or below (side -1) the middle are won, and only at times."""
    won = play(key, levels, lambda x: jnp.float32(side * (x - 0.5) > 0))
    luck = jax.random.bernoulli(jax.random.fold_in(key, 1), 0.8, won.reward.shape)
    return won.replace(reward=jnp.where(luck, won.reward, 0))


class Runs(NamedTuple):
    """`separate` has a run for each of the keys and values, and `by_side` one for each side."""

    keys: jax.Array
    values: list
    separate: list
    by_side: list
    num_traces: int


@functools.cache
def runs(name):
    """Runs from a Python loop, on old-style keys and one jitted step that donates its state."""
    keys, values, traced = jax.random.split(KEY, 3), [0.1, 0.5, 1.0], []

    @functools.partial(jax.jit, donate_argnums=1)
    def jitted(x, state, key, side):
        def own_play(key, levels):
            plain, one_side = play(key, levels), play_one_side(key, levels, side)
            return jax.tree.map(functools.partial(jnp.where, side == 0), plain, one_side)

        traced.append(x)
        return step(CURRICULA[name](x), state, key, own_play)

    def one(key, x, side=0.0, length=8):
        state, outputs = CURRICULA[name](x).init(key, NUM_ACTORS), []
        for step_key in np.asarray(jax.random.split(key, length)):
            state, output = jitted(x, state, step_key, side)
            outputs.append(output)
        return state, stacked(outputs)

    separate = list(map(one, jax.random.key_data(keys), values))
    by_side = [one(jax.random.key_data(KEY), 0.5, side, 30) for side in (1.0, -1.0)]
    return Runs(keys, values, separate, by_side, len(traced))


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def assert_same(actual, expected, tolerance):
    both = jax.tree.map(comparable, (actual, expected))
    chex.assert_trees_all_close(*both, rtol=tolerance, atol=tolerance / 10)


def comparable(leaf):
    return np.asarray(leaf, np.float64)


def test_every_public_curriculum_is_in_the_suite():
    public = {getattr(plrjax, attribute) for attribute in plrjax.__all__} - {Curriculum, Teacher}
    classes = {cls for cls in public if Curriculum in getattr(cls, "__mro__", ())}
    assert {Uniform, PLR, Mixture} < classes
    assert classes == {type(make(1.0)) for make in CURRICULA.values()}


def test_steps_give_levels_of_the_space_and_finite_scalar_metrics(name):
    _, (levels, metrics) = runs(name).separate[2]
    assert levels["x"].shape == (8, NUM_ACTORS)
    assert 0 <= levels["x"].min() < levels["x"].max() <= 1
    assert metrics["num_draws"].tolist() == list(range(4, 33, 4))
    assert (metrics["scouted_steps"][-1] > 0) == (name in SCOUTS)
    assert not metrics["num_rejected"].any()
    chex.assert_tree_all_finite(metrics)
    chex.assert_shape(list(metrics.values()), (8,))


def test_draws_follow_the_outcomes_unless_the_method_is_a_baseline(name):
    """A curriculum that ignored every rollout would pass all the other tests."""
    high, low = (levels["x"] for _, (levels, _) in runs(name).by_side)
    assert np.array_equal(high, low) == (name in BASELINES)


@pytest.mark.slow
def test_a_scan_under_vmap_over_seeds_and_a_hyperparameter_equals_separate_runs(name):
    keys, values, separate, *_ = runs(name)
    sweep = jax.jit(jax.vmap(lambda key, x: run(CURRICULA[name](x), key)))
    tolerance = 2e-3 if name == "doraemon" else 1e-5  # Its solver magnifies rounding.
    assert_same(sweep(keys, jnp.array(values)), stacked(separate), tolerance)


def test_a_jitted_step_traces_once(name):
    assert runs(name).num_traces == 1


@pytest.mark.slow
def test_64_bit_mode_keeps_the_dtypes(name):
    with jax.enable_x64():
        state, _ = jax.jit(run).lower(CURRICULA[name](1.0), KEY).out_info
    chex.assert_trees_all_equal_shapes_and_dtypes(state, runs(name).separate[0][0])


@pytest.mark.slow
def test_lowers_for_cuda_and_tpu(name):
    assert_lowers_for_accelerators(lambda key: run(CURRICULA[name](1.0), key))


@pytest.mark.slow
def test_masked_rows_change_nothing(name):
    curriculum, state = CURRICULA[name](1.0), runs(name).separate[2][0]
    sample = jax.jit(lambda where: curriculum.sample(KEY, state, NUM_ACTORS, where))
    after, unused = sample(jnp.zeros(NUM_ACTORS, bool))
    chex.assert_trees_all_equal(after, state)
    where = jnp.array([False, True, False, True])
    after, drawn = sample(where)
    assert int(after.num_draws) == int(state.num_draws) + 2
    merged = unused.merge(drawn, where)
    np.testing.assert_array_equal(
        merged.levels["x"], np.where(where, drawn.levels["x"], unused.levels["x"])
    )


@pytest.mark.slow
def test_the_episodes_in_masked_rows_teach_nothing(name):
    curriculum, state = CURRICULA[name](1.0), runs(name).separate[2][0]

    @jax.jit
    def after(pay):
        before, drawn = curriculum.sample(KEY, state, NUM_ACTORS)
        masked = drawn.replace(valid=~drawn.valid)
        trajectory = play(KEY, drawn.levels, lambda x: pay * x)
        return curriculum.metrics(curriculum.update(before, masked, trajectory))

    chex.assert_trees_all_equal(after(1.0), after(-9.0), after(jnp.nan))


def test_update_takes_a_ticket_per_step_and_refuses_other_shapes(name):
    curriculum = CURRICULA[name](1.0)

    def update(rows):
        state, drawn = curriculum.sample(KEY, curriculum.init(KEY, NUM_ACTORS), NUM_ACTORS)
        per_step = jax.tree.map(lambda x: jnp.stack([x] * rows), drawn)
        return state, curriculum.update(state, per_step, play(KEY, drawn.levels))

    chex.assert_trees_all_equal_shapes_and_dtypes(*jax.eval_shape(lambda: update(NUM_STEPS)))
    with pytest.raises(
        ValueError, match=r"drawn .* must have shape \(4,\) or \(6, 4\), got \(5, 4\)"
    ):
        jax.eval_shape(lambda: update(5))

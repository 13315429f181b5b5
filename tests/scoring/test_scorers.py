"""MNA, Regret and Spread."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from plrjax import MNA, PLR, Finite, Regret, Spread, TaskPLR, TaskSampler, Trajectory, runs
from plrjax.envs import maze
from plrjax.runs.engine.experiment import Experiment
from tests.helpers import KEY, column, rngs
from tests.runs.helpers import TINY, traced


def slow_mna(errors, done, gamma, decay):
    signal = []
    for t in range(len(errors)):
        cs = [0.0]
        for n, step in enumerate(range(t, len(errors))):
            cs.append(min(0, cs[-1] + gamma**n * errors[step]))
            if done[step]:
                break
        weights = [(1 - decay) * decay**n for n in range(len(cs) - 2)]
        signal.append(-np.dot([*weights, 1 - sum(weights)], cs[1:]))
    return signal


@given(rngs)
def test_mna_agrees_with_its_definition_and_passes_over_padding(rng):
    errors, done, valid = rng.normal(size=12), rng.random(12) < 0.2, rng.random(12) < 0.8
    gamma, decay = rng.choice([0.0, 0.5, 0.9, 1.0], 2).tolist()
    trajectory = column(done, td_error=np.where(valid, errors, np.nan), valid=valid)
    signal = np.asarray(MNA(gamma, decay).signal(trajectory))[:, 0]
    expected = slow_mna(errors[valid], done[valid], gamma, decay)
    np.testing.assert_allclose(signal[valid], expected, atol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_mna_sums_over_steps_needs_a_positive_return_and_keeps_a_bad_value_in_its_episode(bad):
    sampler = TaskSampler(2, strategy=MNA(1.0, 1.0))
    done, tasks = [0, 1, 0, 1, 1], np.array([[0], [0], [1], [1], [0]])
    trajectory = column(done, td_error=[-1, -2, -1, -2, bad], reward=[0, 1, 0, 0, 0])
    state = sampler.update_with_rollouts(sampler.init(), tasks, trajectory)
    assert (state.scores.tolist(), state.num_rejected) == ([3 + 2, 0], 1)
    later = column(done, td_error=[-1, 0, 0, 0, 0])  # Task 0 has paid before.
    assert sampler.update_with_rollouts(state, tasks, later).scores.tolist() == [0.5, 0]


@pytest.mark.slow
def test_the_mazes_solver_counts_turns_and_the_time_limit():
    levels = maze.from_text(">.G\n\n<.G\n\n>#G")
    assert jax.vmap(maze.Maze(10).best_return)(levels).tolist() == pytest.approx([0.82, 0.64, 0])
    assert jax.vmap(maze.Maze(2).best_return)(levels).tolist() == pytest.approx([0.1, 0, 0])
    plr = TaskPLR(Finite(levels), score=Regret(maze.Maze(10).best_return))

    @jax.jit
    def scores():
        state, drawn = plr.sample(KEY, plr.init(KEY, 3), 3)
        drawn = drawn.replace(task=jnp.arange(3))
        played = Trajectory.from_episodes([[0.82, 0.1, 0], [0.82, 0.3, 0]])
        return plr.update(state, drawn, played).sampler.scores

    np.testing.assert_allclose(scores(), [0, 0.44, 0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TaskPLR, lambda *x, **k: PLR(*x, capacity=3, replay_prob=0, **k)])
def test_spread_agrees_with_weighted_moments_of_all_episodes(kind):
    curriculum = kind(Finite(jnp.arange(3)), score=Spread(0.5), return_range=(-2, 9))
    rng = np.random.default_rng(0)
    state, drawn = jax.jit(lambda: curriculum.sample(KEY, curriculum.init(KEY, 3), 3))()
    own = {"task": jnp.arange(3)} if kind is TaskPLR else {}
    drawn, update = drawn.replace(levels=jnp.arange(3), **own), jax.jit(curriculum.update)
    returns, weights, before = np.zeros((0, 3)), np.zeros(0), None
    for _ in range(3):
        new = rng.normal([0, 1, 5], [0.3, 1, 2], (2, 3))
        state = update(state, drawn, Trajectory.from_episodes(new))
        new = np.interp(new, [-2, 9], [0, 1])
        returns, weights = np.concatenate([returns, new]), np.append(weights * 0.5**2, [1, 1])
        means = np.average(returns, axis=0, weights=weights)
        spreads = np.average((returns - means) ** 2, axis=0, weights=weights) ** 0.5
        gaps = 0 if before is None else (means - before.mean()) / np.maximum(before.std(), spreads)
        kept, before = curriculum.scored_levels(state), means
        found = kept.scores[np.argsort(kept.levels)]
        expected = spreads * np.exp(-np.square(gaps) / 2)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [("mna", MNA), ("regret", Regret), ("spread", Spread)])
def test_the_command_line_knows_them_and_they_need_no_promotion(name, kind):
    experiment = Experiment(runs.preset("maze").replace(plr={"score": name}))
    assert type(experiment.learner({}, None).curriculum.score) is kind
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert traced(experiment)[2].scores.dtype == jnp.float32


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"plr": {"score": "regret"}}, "^the score regret needs regret.solver"),
        ({"plr": {"score": "mna"}, "mna": {"gamma": 2}}, "^mna.gamma must be between 0 and 1"),
        ({"plr": {"score": "sprad"}}, "^plr.score must be one of .*did you mean 'spread'"),
    ],
)
def test_bad_options(changes, message):
    with pytest.raises(ValueError, match=message):
        Experiment(TINY.replace(**changes))

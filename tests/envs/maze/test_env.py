import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax.envs import maze
from tests.helpers import KEY, unstack
from tests.reference import maze as reference


def play(env, level, actions):
    def step(state, action):
        result = env.step(KEY, state, action)
        return result.state, result

    first, state = env.reset(KEY, level)
    return first, jax.lax.scan(step, state, jnp.asarray(actions))[1]


def test_by_hand():
    (level,) = unstack(maze.from_text(">.#\n.G."))
    first, steps = play(maze.Maze(max_steps=10), level, [2, 2, 1, 2])
    assert first.cells.tolist() == [
        [1, 1, 1, 1, 1],
        [1, 1, 1, 1, 1],
        [1, 1, 1, 0, 1],
        [1, 1, 0, 2, 1],
        [1, 1, 0, 0, 1],
    ]
    assert steps.state.level.agent.tolist() == [[0, 1]] * 4
    assert steps.observation.heading.tolist() == [0, 0, 1, 1]
    assert steps.terminated.tolist() == [False, False, False, True]
    np.testing.assert_allclose(steps.reward, [0, 0, 0, 1 - 0.9 * 4 / 10], rtol=1e-6)
    assert not steps.truncated.any()


def test_the_time_limit_truncates_and_the_last_step_can_still_win():
    (level,) = maze.from_text(">.G")
    for actions, won in (([0, 0], False), ([2, 2], True)):
        _, steps = play(maze.Maze(max_steps=2), level, actions)
        assert (steps.truncated.tolist(), steps.terminated[1]) == ([False, True], won)
        np.testing.assert_allclose(steps.reward[1], 0.1 * won, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("height", "width"), [(1, 2), (6, 5), (3, 32), (4, 70)])
def test_agrees_with_the_reference_across_the_words_of_a_row(height, width):
    levels = maze.RandomMazes(height, width, height * width // 5).sample_batch(KEY, 40)
    actions = np.random.default_rng(0).choice(3, (40, 30), p=[0.2, 0.2, 0.6])
    results = jax.jit(jax.vmap(lambda *inputs: play(maze.Maze(), *inputs)))(levels, actions)
    chex.assert_trees_all_equal(results[1].state.level.walls[:, -1], levels.walls)
    for level, own, (first, steps) in zip(unstack(levels), actions, unstack(results), strict=True):
        agent, heading = tuple(level.agent), int(level.heading)
        assert first.cells.tolist() == reference.view(level, agent, heading)
        for t, action in enumerate(own):
            agent, heading, solved = reference.move(level, agent, heading, action)
            assert steps.observation.cells[t].tolist() == reference.view(level, agent, heading)
            assert (steps.terminated[t], steps.observation.heading[t]) == (solved, heading)
            if solved:
                break


@pytest.mark.slow
def test_padding_changes_nothing():
    small = maze.RandomMazes(4, 3, 2).sample_batch(KEY, 1)
    padded = maze.concatenate([small, maze.RandomMazes(6, 7).sample_batch(KEY, 2)])
    assert padded.walls.shape == (3, 6, 7)
    actions = np.random.default_rng(0).integers(3, size=60)
    first, second = (play(maze.Maze(), unstack(x)[0], actions)[1] for x in (small, padded))
    chex.assert_trees_all_equal(first._replace(state=None), second._replace(state=None))


def test_keeps_its_dtypes_in_64_bit_mode():
    def shapes():
        space = maze.RandomMazes()
        return jax.eval_shape(
            lambda: play(maze.Maze(), space.mutate(KEY, space.sample(KEY)), [0, 2])
        )

    with jax.enable_x64():
        wide = shapes()
    chex.assert_trees_all_equal_shapes_and_dtypes(wide, shapes())


def test_a_bad_level_is_named():
    stack = maze.from_text(">G")
    with pytest.raises(ValueError, match="must be one maze, got a stack of 1"):
        maze.Maze().reset(KEY, stack)
    with pytest.raises(TypeError, match=r"level\.goal must hold integers"):
        maze.shortest_path(stack.replace(goal=stack.goal / 2))
    with pytest.raises(TypeError, match="must be a plrjax MazeLevel, got dict"):
        maze.render({"seed": 0})

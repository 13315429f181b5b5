"""Random mazes, edits, paths, pictures and the held-out suite."""

import hashlib

import jax
import numpy as np
import pytest

from plrjax.envs import maze
from plrjax.envs.maze.level import fewest_steps
from tests.helpers import KEY, assert_drawn_from, unstack
from tests.reference import maze as reference


def at(walls, positions):
    return np.asarray(walls)[np.arange(len(walls)), *np.transpose(positions)]


@pytest.mark.slow
def test_the_generator_draws_walls_with_replacement_and_the_rest_evenly():
    levels = maze.RandomMazes(num_walls=60).sample_batch(KEY, 4000)
    expected = 169 * (1 - (168 / 169) ** 60)
    assert abs(levels.walls.sum(axis=(1, 2)).mean() - expected) < 0.15
    assert_drawn_from(levels.heading, np.full(4, 1 / 4))
    assert_drawn_from(np.nonzero(levels.walls.reshape(-1, 169))[1], np.full(169, 1 / 169))
    for position in (levels.agent, levels.goal):
        assert not at(levels.walls, position).any()
        assert_drawn_from(position @ np.array([13, 1]), np.full(169, 1 / 169))
    assert (levels.agent != levels.goal).any(axis=1).all()


@pytest.mark.slow
def test_start_and_goal_get_room_in_a_grid_full_of_walls():
    space = maze.RandomMazes(2, 3, num_walls=500)
    levels = space.sample_batch(KEY, 50)
    assert (levels.walls.sum(axis=(1, 2)) == 4).all()
    children = jax.vmap(space.mutate)(jax.random.split(KEY, 50), levels)
    np.testing.assert_array_equal(children.goal, levels.goal)  # It has nowhere to go.


def test_an_edit_does_nothing_toggles_a_cell_or_moves_the_goal():
    (level,) = unstack(maze.from_text(">.#\n#G."))
    children = jax.vmap(maze.RandomMazes().mutate, (0, None))(jax.random.split(KEY, 3000), level)
    toggled = [">##\n#G.", ">..\n#G.", ">.#\n.G.", ">.#\n#G#"]
    outcomes = [">.#\n#G.", *toggled, ">G#\n#..", ">.#\n#.G"]
    draws = [outcomes.index(text) for text in maze.to_text(children).strip().split("\n\n")]
    assert_drawn_from(draws, [1 / 3] + [1 / 12] * 4 + [1 / 6] * 2)


def test_shortest_paths_by_hand():
    levels = maze.from_text(">G\n\n>#G\n\nv#G\n.#.\n...\n\nG#\n#^")
    assert maze.shortest_path(levels).tolist() == [1, -1, 6, -1]
    assert maze.is_solvable(levels).tolist() == [True, False, True, False]
    assert jax.vmap(maze.shortest_path)(levels).tolist() == [1, -1, 6, -1]


def test_features_by_hand():
    found = jax.vmap(maze.features)(maze.from_text("v#G\n.#.\n...\n\n>.#\n.#.\n#.G"))
    assert {name: x.tolist() for name, x in found.items()} == {
        "solvable": [True, False],
        "path_length": [6, 0],
        "area": [7, 3],
        "walls": [2, 3],
        "distance": [2, 4],
    }


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(7, 9, 30), (4, 70, 50)])  # A row is packed in words of 32.
def test_shortest_paths_agree_with_the_reference(shape):
    levels = maze.RandomMazes(*shape).sample_batch(KEY, 200)
    expected = [reference.shortest(level) for level in unstack(levels)]
    assert 20 < expected.count(-1) < 180
    assert maze.shortest_path(levels).tolist() == expected


def test_a_picture_shows_each_kind_of_cell_and_the_heading():
    images = np.asarray(maze.render(maze.from_text(">.#G\n\nv.#G\n\n<.#G\n\n^.#G"), cell_size=9))
    assert (images.shape, images.dtype) == ((4, 9, 36, 3), np.uint8)
    assert len({tuple(colour) for colour in images[0, 4, 4::9]}) == 4
    for image, direction in zip(images, reference.MOVES, strict=True):
        arrow = np.argwhere((image == image[4, 4]).all(axis=-1))
        assert np.sign(4 - arrow.mean(axis=0)).tolist() == list(direction)  # Its back is wider.


@pytest.fixture(scope="module")
def suite():
    return maze.held_out()


def test_the_held_out_suite_never_changes(suite):
    assert list(suite) == ["perfect", "rooms", "corridors", "spirals"]
    text = maze.to_text(maze.concatenate(list(suite.values())))
    assert len(set(text.split("\n\n"))) == 512
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "32e3bb2c5fea2f7c"


def test_the_mazes_to_tune_on_are_none_of_the_suites(suite):
    both = maze.concatenate([*suite.values(), *maze.held_out(seed=1).values()])
    facing_right = both.replace(heading=0 * both.heading)
    assert len(set(maze.to_text(facing_right).strip().split("\n\n"))) == 1024


def test_every_held_out_maze_can_be_solved_in_time(suite):
    for levels in suite.values():
        sides = np.nonzero(~levels.walls[::32].all(axis=2))
        assert [sides[1][sides[0] == i].max() + 1 for i in range(4)] == [9, 13, 15, 19]
        assert all(0 < reference.shortest(x, count_turns=True) <= 250 for x in unstack(levels))


@pytest.mark.parametrize("family", ["perfect", "corridors", "spirals"])
def test_these_families_have_no_loop(suite, family):
    floor = ~np.asarray(suite[family].walls)
    edges = (floor[:, 1:] & floor[:, :-1]).sum((1, 2)) + (floor[..., 1:] & floor[..., :-1]).sum(
        (1, 2)
    )
    np.testing.assert_array_equal(edges, floor.sum((1, 2)) - 1)


def test_the_fewest_steps_count_turns():
    levels = maze.RandomMazes(5, 7, 16).sample_batch(KEY, 200)
    expected = [reference.shortest(level, count_turns=True) for level in unstack(levels)]
    assert fewest_steps(levels).tolist() == expected
    assert -1 in expected

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from plrjax import Decision, Policy, Trajectory
from plrjax.curricula.restarts import Sights
from plrjax.rewind import randomness
from plrjax.rewind.archive import Archive, draw
from plrjax.rewind.cells import Cells
from plrjax.rewind.need import Recent
from plrjax.rewind.scoring import values_along
from plrjax.rewind.trails import Marks, Place, Trails, follow
from tests.helpers import KEY, assert_drawn_from, rngs


def one_trail(times, totals, values, length, total, terminated=True):
    marks = Marks(jnp.array(times), *jnp.array([totals, values, values], jnp.float32))
    ends = (jnp.array([x]) for x in (0, length, total, terminated, 1.0))
    return Trails(jnp.arange(len(times))[None], *ends), marks


def test_the_regret_peaks_where_the_agent_has_not_caught_up():
    """The reward of 8 comes on the last step, and the agent expects it from the third state on."""
    trail, marks = one_trail([0, 2, 3, 4], [0, 0, 0, 0], [0, 0, 4, 8], length=5, total=8.0)
    np.testing.assert_allclose(trail.regrets(marks, 0.5, 0.0)[0], [0.5, 2, 0, 0])


@pytest.mark.parametrize(("prize", "expected"), [(8, [4, 0, 8]), (4, [3, 0, 4]), (0, [1, 0, 0])])
def test_a_value_on_the_way_is_believed_up_to_what_the_trail_then_earned(prize, expected):
    trail, marks = one_trail([0, 1, 2], [0, 1, 1], [0, 6, 0], length=3, total=1.0 + prize)
    np.testing.assert_allclose(trail.regrets(marks, 0.5, 0.0)[0], expected)


@pytest.mark.parametrize(
    ("terminated", "usual", "expected"),
    [(True, -7, [7, 3]), (False, 0, [4, 0]), (False, -6, [1, 0])],
)
def test_a_cut_off_trail_goes_on_at_its_last_value_or_the_usual(terminated, usual, expected):
    trail, marks = one_trail([0, 1], [0, -1], [-9, -4], 2, -2.0, terminated)
    np.testing.assert_allclose(trail.regrets(marks, 1.0, usual)[0], expected)


def test_the_usual_value_is_that_of_a_steady_reward_with_the_same_endings():
    archive = Archive.empty((jnp.zeros(1), jnp.zeros(1)), 1, 2, 4)
    reward, counted = jnp.tile(jnp.array([-1.0, 50]), (4, 1)), jnp.tile(jnp.arange(2) == 0, (4, 1))
    never, once = jnp.zeros((4, 2), bool), jnp.zeros((4, 2), bool).at[3].set(True)
    assert archive.usual_value == 0
    for terminated, gamma, expected in ((never, 0.9, -10), (once, 0.5, -1.6), (never, 1.0, -1000)):
        found = archive.with_usual(reward, terminated, counted, gamma).usual_value
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_lead_in_has_each_state_before_the_restart_once():
    archive = Archive.empty((jnp.float32(0), jnp.float32(0)), 1, 2, 6)
    trails = archive.promising.replace(nodes=jnp.array([[5, 5, 3, 3, 8, 2]]))
    archive = archive.replace(states=(jnp.arange(24.0), jnp.zeros(24)), promising=trails)
    seen, is_new = jax.device_get(archive.lead_in(Place(jnp.zeros(3, int), jnp.array([5, 3, 1]))))
    assert [seen[is_new[:, i], i].tolist() for i in range(3)] == [[5, 3, 8], [5], []]


def test_a_value_is_that_of_an_agent_that_has_seen_the_trail_so_far():
    def summing(key, memory, observation):
        return memory + observation, Decision(memory, value=memory + observation)

    sights = Sights(jnp.array([[1.0], [1], [2], [4]]), jnp.array([[False], [True], [True], [True]]))
    assert values_along(KEY, Policy(summing, 0.0), sights)[:, 0].tolist() == [1, 1, 3, 7]


def test_only_the_best_trail_of_each_true_start_is_kept():
    trails = Trails.empty(5, 2).replace(
        nodes=jnp.array([[0, 0], [1, 1], [2, 2], [3, 3], [-1, -1]]), root=jnp.array([7, 7, 8, 7, 9])
    )
    kept = trails.best(jnp.array([5.0, 6.0, 1.0, 4.0, 9.0]), 3)
    assert kept.nodes[:, 0].tolist() == [1, 2, -1]


@given(rngs)
def test_times_and_totals_equal_those_of_a_plain_loop(rng):
    shape, rows = (7, 4), 3
    reward, done = rng.integers(-3, 4, shape).astype(np.float32), rng.random(shape) < 0.35
    restarted = rng.random(shape[1]) < 0.5
    marks = Marks(rng.integers(0, 50, 6), *rng.integers(-9, 9, (3, 6)).astype(np.float32))
    parents = Trails.empty(2, 3).replace(
        nodes=np.arange(6).reshape(2, 3), length=np.array([60, 70]), total=np.float32([5, -5])
    )
    trail = np.where(restarted, rng.integers(0, 2, (rows, 4)), rng.integers(-1, 2, 4))
    starts = Place(trail, rng.integers(0, 3, (rows, 4)))
    played = Trajectory(reward, done, done & False)
    history = jax.jit(follow)(played, parents, marks, starts, restarted)

    for b in range(shape[1]):
        episode, begins = 0, True
        for t in range(shape[0]):
            row, slot = (x[episode % rows, b] for x in starts)
            if begins and restarted[b]:
                time, total = marks.time[3 * row + slot], marks.total[3 * row + slot]
            elif begins:
                goes_on = t == 0 and row >= 0
                time, total = (parents.length[row], parents.total[row]) if goes_on else (0, 0)
            assert (history.time[t, b], history.total[t, b]) == (time, total)
            time, total = time + 1, total + reward[t, b]
            episode, begins = episode + done[t, b], done[t, b]


def test_places_are_drawn_by_their_chances():
    chances = jnp.array([[0.5, 0, 0.1], [0, 0.15, 0.25]])
    places = draw(KEY, chances, (40, 100))
    assert_drawn_from(3 * places.trail + places.slot, chances.ravel())


def test_rarity_sums_over_the_numbers_and_does_not_depend_on_their_units():
    seen = jnp.array([[0.0, 0.0]] * 6 + [[0.0, 1.0], [1.0, 1.0], [jnp.nan, 0.0]])
    for scale in (1.0, 1e-6, -3e5):
        table, cells = Cells.empty(seen[0]).add(scale * seen, jnp.ones(9, bool))
        expected = [1 / 8 + 1 / 7, 1 / 8 + 1 / 3, 1 / 2 + 1 / 3, 0]
        np.testing.assert_allclose(table.rarity(cells)[5:], expected, rtol=1e-6)


def test_the_fitted_values_reach_their_targets():
    seen, targets = jnp.eye(4)[jnp.array([0, 0, 0, 1, 2, 3])], jnp.array([1, 2, 3, -5, 0, 7.0])
    table, cells = Cells.empty(seen[0]).add(seen, jnp.ones(6, bool))
    table = jax.lax.fori_loop(0, 200, lambda _, x: x.fit(cells, targets - x.value(cells)), table)
    np.testing.assert_allclose(table.value(cells), [2, 2, 2, -5, 0, 7], atol=0.05)


def test_the_need_is_high_only_where_episodes_fail_alike():
    def need(returns, success=None):
        returns = jnp.asarray(returns, jnp.float32)[None]
        recent = Recent.empty().add(returns, success, jnp.ones_like(returns, bool))
        return float(recent.need(returns.max()))

    half = np.arange(64) % 2
    assert Recent.empty().need(-jnp.inf) == need(np.full(64, -200)) == 1
    assert need(np.ones(64), jnp.ones((1, 64))) == 0
    assert need(half, half[None]) == 0.5
    assert need(np.arange(64) * 1e-4 - 5) == 1 / 8  # Each ties only with itself.


def test_only_the_keys_that_change_in_an_episode_are_drawn_anew():
    keys = jax.random.split(KEY, (3, 2))
    fixed = jnp.broadcast_to(jax.random.key_data(keys[0]), (3, 2, 2))
    states = {"a_key": fixed, "b": keys, "rng": jax.random.key_data(keys), "size": fixed}
    where = randomness.changing(states, jnp.ones((2, 2), bool))
    assert where.tolist() == [False, True, True]
    assert not randomness.changing(states, jnp.zeros((2, 2), bool)).any()
    new = randomness.rekeyed(jax.random.key(1), states, where)
    assert {k for k in states if (new[k] == states[k]).all()} == {"a_key", "size"}
    assert not (new["b"] == keys).any()

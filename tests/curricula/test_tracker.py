import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plrjax import EpisodeTracker, Ticket, Trajectory
from plrjax.scoring.outcomes import RecentReturns


def tickets(*serial, valid=True):
    return Ticket(None, jnp.array(serial, jnp.uint32), jnp.full(len(serial), jnp.array(valid)))


def rollout(reward, ended, **fields):
    ended = jnp.array(ended, bool)
    return Trajectory(jnp.array(reward, jnp.float32), ended, jnp.zeros_like(ended), **fields)


def test_episodes_by_hand():
    """Actor 0 goes on over two rollouts, 1 moves to a new draw, and 2 is masked."""
    tracker, valid = EpisodeTracker(return_range=(0, 10)), [True, True, False]
    first = rollout([[1, 5, 9], [2, 7, 9]], [[0, 1, 1], [0, 0, 1]])
    state, episodes = tracker.update(tracker.init(3), tickets(1, 2, 3, valid=valid), first)
    assert episodes.episode_return.tolist() == [[0, 5, 0], [0, 0, 0]]
    assert episodes.success is None

    flags = jnp.array([[True, True, True], [False, False, True]])
    second = rollout([[3, 1, 9], [np.nan, 19, 9]], [[1, 0, 1], [1, 1, 1]], success=flags)
    _, episodes = tracker.update(state, tickets(1, 4, 3, valid=valid), second)
    assert episodes.ended.tolist() == [[True, False, False], [False, True, False]]
    assert episodes.episode_return.tolist() == [[6, 0, 0], [0, 20, 0]]
    assert episodes.steps.tolist() == [[3, 0, 0], [0, 2, 0]]
    assert episodes.success.tolist() == [[1, 0, 0], [0, 0, 0]]
    chex.assert_trees_all_close(episodes.outcome, jnp.array([[0.6, 0, 0], [0, 1, 0]]))


def after(*batches):
    """The recent returns after some batches, which are padded so that they compile once."""
    recent = RecentReturns.empty()
    for batch in batches:
        recent = recent.add(np.resize(np.float32(batch), 10_000), np.arange(10_000) < len(batch))
    return recent


def places(returns, *batches):
    return after(*batches).place(jnp.float32(returns))


def reference(returns, last):
    last, n = np.sort(np.float32(last)), len(last)
    q = {percent: last[(n - 1) * percent // 100] for percent in (1, 10, 15, 20, 25, 30, 95, 99)}
    is_exact = q[10] == q[15] or q[20] == q[30]
    low, high = q[10 if is_exact else 1], q[95] if n >= 8 else last[-1]
    margin = 0 if is_exact else 0.1 * (q[99] - q[25])
    for x in returns:
        higher = max(np.sum(last > x + margin + 5e-7 * abs(x)) - (n >= 8), 0)
        lower = max(
            np.sum(last < x - margin - 5e-7 * abs(x))
            - (n >= 8)
            - is_exact * min(n // 10, 4 * higher),
            0,
        )
        rank = lower / (lower + higher) if lower + higher else float(x == 1)
        yield (
            (rank + np.interp(x, [low, high], [0, 1])) / 2 if 0 < rank < 1 and high > low else rank
        )


@given(st.integers(0, 2**16), st.lists(st.integers(2, 700), min_size=1, max_size=5), st.booleans())
def test_a_place_is_among_the_last_1024_returns(seed, sizes, has_ties):
    rng = np.random.default_rng(seed)
    batches = [rng.integers(-2, 3, n) if has_ties else rng.normal(size=n) for n in sizes]
    returns = np.linspace(-3, 3, 13)
    expected = list(reference(returns, np.concatenate(batches)[-1024:]))
    np.testing.assert_allclose(places(returns, *batches), expected, atol=1e-6)


ZEROS, ONES = [0] * 1000, [1] * 1000


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (30, -200), (1, 1e6)])
@pytest.mark.parametrize(
    "batches",
    [
        [[0, 1]],
        [[*ZEROS, 1, 1, 1]],
        [[*ZEROS, 1], ZEROS, ZEROS],
        [[*ZEROS, 1, *ZEROS * 8]],  # The ring takes only some of these.
        [[0, 0, 1], ONES, ONES],
        [[*ZEROS, 1, 1, -10]],
        [[*ZEROS, -10], [1]],
        [[*ZEROS, -10, -10], [*ZEROS, 1], [*ZEROS, 1]],
        [[*ZEROS, 1, 1e6]],
        [[0, 0, 1], ONES, [*ONES, 1e6]],
        [[0, 1] * 450, [-10] * 60, [1e6] * 5],
    ],
)
def test_failures_are_0_and_successes_1_however_rare_and_whatever_the_freaks(batches, scale, shift):
    batches = [scale * np.array(batch) + shift for batch in batches]
    assert places([shift, scale + shift], *batches) == pytest.approx(np.array([0, 1]), abs=0.01)


@pytest.mark.parametrize("batch", [ZEROS, ONES, [*ONES, 0], [-7] * 9, [*ZEROS, -10]])
def test_while_returns_are_equal_only_1_is_good(batch):
    assert places(batch[:1], batch) == (batch[0] == 1)


def test_outcomes_follow_the_agent():
    early, late = [-900, -300] * 500, [-300, -100] * 512
    assert (places([-300], early), places([-300], early, late)) == (1, 0)


def test_a_small_noise_on_the_rewards_stays_small():
    rng = np.random.default_rng(0)
    won = rng.random(1000) < 0.02
    returns = won + rng.normal(0, 0.01, 1000)
    assert places(returns, returns).tolist() == won.tolist()


@pytest.mark.slow
def test_seeds_under_vmap_have_recent_returns_of_their_own():
    tracker = EpisodeTracker()

    def outcome_of_2(returns):
        state, _ = tracker.update(tracker.init(2), tickets(1, 2), Trajectory.from_episodes(returns))
        return tracker.outcomes(state, 2.0)

    assert jax.vmap(outcome_of_2)(jnp.array([[1.0, 2.0], [7.0, 2.0]])).tolist() == [1, 0]

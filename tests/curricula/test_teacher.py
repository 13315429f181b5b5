"""What ALP-GMM and ADR share: how episodes become outcomes, and which arguments they refuse."""

import jax
import numpy as np
import pytest

from plrjax import ADR, ALPGMM, Box, Finite, Teacher, TeacherTicket, Trajectory, Uniform
from plrjax.curricula.teachers.base import Outcomes, TeacherState
from tests.helpers import KEY, column

BOX = Box({"x": (0.0, 10.0)})


class Record(TeacherState):
    outcomes: Outcomes | None = None


class Recorder(Teacher):
    def init(self, key, num_actors):
        return self._start_state(Record, num_actors)

    def _check(self, state):
        pass

    def _draw(self, key, state, n, explore):
        raise NotImplementedError

    def _learn(self, state, outcomes, drawn):
        return state.replace(outcomes=outcomes)


def ticket(x, valid=True):
    """For one actor. A level's x is also its serial number."""
    x = np.float32(x)[..., None]
    serial = np.uint32(np.nan_to_num(x))
    return TeacherTicket({"x": x}, serial, np.full(x.shape, valid), np.zeros(x.shape, np.int32))


def outcomes(*updates, **options):
    """(x, return, is_first) of the outcomes of each update, and the count of rejected episodes."""
    teacher, found = Recorder(BOX, **options), []
    state = teacher.init(KEY, 1)
    for drawn, done, reward in updates:
        state = teacher.update(
            state.replace(outcomes=None), drawn, column(done, reward=np.float32(reward))
        )
        tickets, returns, present, is_first = jax.device_get(state.outcomes)
        columns = (x[present].tolist() for x in (tickets.levels["x"], returns, is_first))
        found.append(list(zip(*columns, strict=True)))
    assert int(state.num_outcomes) == sum(map(len, found))
    return found, int(state.num_rejected)


def test_a_draw_s_episodes_are_averaged_and_its_stub_is_dropped():
    first, second = (ticket(1), [0, 1, 1, 0], [1, 2, 5, 9]), (ticket(2), [0, 0, 0, 1], [1, 1, 1, 1])
    assert outcomes(first, second) == ([[(1, 4, True)], [(2, 4, True)]], 0)


def test_an_episode_that_outlasts_a_rollout_carries_on_and_counts_alone():
    updates = [(ticket(1), done, [1, 1, 1, 1]) for done in ([0] * 4, [0, 1, 1, 1], [0, 1, 0, 1])]
    assert outcomes(*updates)[0] == [[], [(1, 6, True)], [(1, 2, False)]]


def test_an_abandoned_episode_counts_with_its_return_so_far():
    first, second = (ticket(1), [0] * 4, [1, 1, 1, 0]), (ticket(2), [0, 0, 0, 1], [0, 0, 0, 7])
    assert outcomes(first, second)[0] == [[], [(1, 3, True), (2, 7, True)]]


def test_with_a_ticket_a_step_each_return_goes_to_its_own_level():
    first = ticket([1, 2, 2, 3]), [1, 0, 1, 0], [1, 2, 3, 4]
    second = ticket([3, 4, 4, 4]), [1, 1, 1, 0], [4, 1, 2, 9]
    expected = [[(1, 1, True), (2, 5, True)], [(3, 8, True), (4, 1.5, True)]]
    assert outcomes(first, second)[0] == expected


def test_bad_returns_and_levels_are_skipped_and_counted_and_masked_draws_are_not():
    updates = [
        (ticket(1), [1, 1, 1, 1], [np.nan, 3, np.inf, 5]),
        (ticket(2), [0, 0, 0, 1], [np.nan, 1, 1, 1]),
        (ticket(np.nan), [0, 1, 0, 1], [1, 1, 1, 1]),
        (ticket(3, valid=False), [1, 1, 1, 1], [np.nan, 1, 1, 1]),
    ]
    assert outcomes(*updates) == ([[(1, 4, True)], [], [], []], 5)


def test_returns_are_scaled_and_clipped():
    updates = [(ticket(x), [0, 0, 0, 1], [0, 0, 0, r]) for x, r in ((1, -300), (2, 0), (3, 900))]
    found, _ = outcomes(*updates, return_range=(-100, 300))
    assert [returns for ((_, returns, _),) in found] == [0, 0.25, 1]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ADR(Box({"x": (2.0, 1.0)})), ValueError, r"bounds\['x'\] .* low <= high"),
        (lambda: ADR(Finite(np.arange(3))), TypeError, "space must be a plrjax Box, got Finite"),
        (lambda: ADR(BOX, {"xx": 1.0}), ValueError, "key of start .*did you mean 'x'"),
        (lambda: ADR(BOX, [1.0]), TypeError, "start must be a dict"),
        (lambda: ADR(BOX, {"x": 11.0}), ValueError, r"start\['x'\] must be at most 10"),
        (lambda: ADR(BOX, {"x": np.nan}), ValueError, "must be finite"),
        (
            lambda: ADR(BOX, low_threshold=0.8),
            ValueError,
            "below high_threshold, must be at most 0.7",
        ),
        (lambda: ADR(BOX, return_range=(0, 500), high_threshold=400), ValueError, "scaled returns"),
        (lambda: ADR(BOX, step_size=0), ValueError, "step_size must be positive"),
        (lambda: ADR(BOX, step_size={"y": 0.1}), ValueError, "key of step_size"),
        (lambda: ADR(BOX, boundary_prob=0), ValueError, "boundary_prob must be positive"),
        (
            lambda: ALPGMM(BOX, warm_start=True).metrics(ALPGMM(BOX).init(KEY, 1)),
            ValueError,
            "made for warm_start = False",
        ),
        (lambda: ADR(BOX, queue_size=0), ValueError, "queue_size must be at least 1"),
        (lambda: ALPGMM(BOX, return_range=(1, 1)), ValueError, "from low to high"),
        (lambda: ALPGMM(BOX, return_range=5), TypeError, "return_range must be two numbers"),
        (lambda: ALPGMM(BOX, criterion="AIC"), ValueError, "did you mean 'aic'"),
        (lambda: ALPGMM(BOX, max_components=1), ValueError, "max_components must be at least 2"),
        (lambda: ALPGMM(BOX, bootstrap={"y": (0, 1)}), ValueError, "key of bootstrap"),
        (lambda: ALPGMM(BOX, bootstrap={"x": (-1, 1)}), ValueError, "mean of .* at least 0"),
        (lambda: ALPGMM(BOX, bootstrap={"x": (1, -1)}), ValueError, "deviation of .* at least 0"),
    ],
)
def test_bad_options_raise(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("kind", [ADR, ALPGMM])
def test_a_state_or_a_batch_of_another_kind_raises(kind):
    teacher = kind(BOX)
    with pytest.raises(TypeError, match=f"state must come from {kind.__name__}.init"):
        teacher.sample(KEY, Uniform(BOX).init(KEY, 1), 1)
    with pytest.raises(ValueError, match=r"state.* box"):
        teacher.sample(KEY, kind(Box({"x": (0, 1), "y": (0, 1)})).init(KEY, 1), 1)
    with pytest.raises(ValueError, match="init's num_actors"):
        teacher.update(teacher.init(KEY, 2), ticket(1), Trajectory.from_episodes([1.0]))

"""Warns of options that do not work, as soon as that shows: from the budget, or from the logs."""

import math
import re
import warnings
from collections.abc import Iterable

from plrjax._core.description import WARM_UP, Causes, Needs, all_needs, causes_of
from plrjax.curricula.diagnosis import EQUAL_SCORES, kind_of, scores_differ, worth_a_warning
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.options import sweeps
from plrjax.runs.options.config import RunConfig
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Row

_REVIEWS = (10, 100, 1000)  # Updates. A quarter of the budget, and the evaluations, are others.

_SKIPPED = {
    "curriculum/num_rejected": "episodes were skipped for NaN or infinite scores",
    "eval/num_rejected": "held-out levels are left out for NaN or infinite results",
    "train/num_rejected": "episodes are left out of train/return as NaN or infinite",
    "agent/replay_num_rejected": "priorities were skipped as NaN or infinite, or steps as their "
    "mode was out of range",
    "agent/num_rejected": "steps were skipped, as the task in their observation was out of range",
}

Messages = Iterable[tuple[str, str]]  # Each comes with a name for its cause.


class Watch:
    """Warns once of each cause, for the first seed or setting that has it.

    Args:
        config: The experiment's, with the budget that the run has now.
    """

    def __init__(self, experiment: Experiment, config: RunConfig) -> None:
        self._experiment, self._config, self._said = experiment, config, set[str]()
        by_steps = config.env_steps / experiment.steps_per_update
        self._num_updates = math.ceil(min(x for x in (config.updates, by_steps) if x))
        self._history = [_History() for _ in experiment.learners]

    def before_training(self) -> None:
        """Warns of options that have no effect, and of needs that the budget cannot meet."""
        self._say("", self._experiment.without_effect().items())
        self._say("", self._beyond_limit())
        settings = sweeps.settings(self._config)
        for setting, learner in zip(settings, self._experiment.learners, strict=True):
            prefix = f"with {sweeps.describe(setting)}: " if setting else ""
            for path, needs in all_needs(learner.needs()):
                self._say(prefix, self._over_budget(path, needs))

    def after_update(self, rows: list[Row]) -> None:
        """Warns of what an update's metrics show. There is one row for each replica."""
        update, quarter = rows[0]["update"], max(self._num_updates // 4, 2)
        is_evaluated = "eval/return" in rows[0] and update > min(_REVIEWS[0], quarter)
        is_review = update in (*_REVIEWS, quarter) or is_evaluated
        for row in rows:
            self._history[row.get("setting", 0)].add(row)
        for row in rows:
            found = _skipped_data_warnings(row)
            if is_review:
                found |= self._unsuitable_returns(row) | self._diagnosis(row, is_last=False)
            if found:
                self._say(f"{sweeps.name_of(row)}: ", found.items())

    def after_training(self, rows: list[Row]) -> None:
        """Warns again of what the last rows show, as an earlier warning may have scrolled away."""
        for row in rows:
            found = _skipped_data_warnings(row) | self._diagnosis(row, is_last=True)
            scouted = row.get("curriculum/scouted_steps", 0)
            if row["update"] == 1 and scouted >= self._config.env_steps > 0:
                found["scouting"] = "scouting used up env_steps before any learning"
            self._said -= found.keys()
            self._say(f"{sweeps.name_of(row)}: ", found.items())

    def _say(self, prefix: str, messages: Messages) -> None:
        for cause, message in messages:
            if cause not in self._said:
                self._said.add(cause)
                warnings.warn(prefix + self._with_options(cause, message), stacklevel=1)

    def _with_options(self, cause: str, message: str) -> str:
        """Replaces each `field` in a method's message by the option that sets it."""
        return re.sub(r"`(\w+)`", lambda x: self._experiment.option_of(x[1], cause), message)

    def _beyond_limit(self) -> Messages:
        problem = self._experiment.problem
        if problem.max_steps < problem.longest_held_out:
            steps = problem.too_long(self._experiment.levels[0])
            message = f"{problem.describe_too_long(steps, 'held-out levels')}; see eval_max_steps"
            yield from [("limit", message)] * bool(steps.any())

    def _over_budget(self, path: str, needs: Needs) -> Messages:
        """Yields a warning if a method's warm-up would take over half of the budget."""
        config, warm_up = self._config, needs.warm_up
        if warm_up is None:
            return
        size = round(float(warm_up.size))
        if needs.scouting:
            steps = size * (needs.scout_steps or config.num_steps)
            cost = f"{steps:,} steps, and env_steps is {config.env_steps:,}"
            is_slow = steps > config.env_steps / 2 > 0
        else:
            by_step = warm_up.counts_steps or config.pool_size  # A pool's actors change level.
            rate = self._experiment.steps_per_update if by_step else config.num_actors
            updates = math.ceil(size / rate)
            cost = f"at least {updates:,} updates, and the run has {self._num_updates:,}"
            is_slow = updates > max(self._num_updates / 2, 1)
        if is_slow:
            yield path + WARM_UP, f"{warm_up}. That takes {cost}"

    def _unsuitable_returns(self, row: Row) -> Causes:
        """Returns a cause if all the episodes so far look alike to a method."""
        setting, found = row.get("setting", 0), {}
        history = self._history[setting]
        least, most = history.least_return, history.most_return
        for path, needs in all_needs(self._experiment.learners[setting].needs()):
            if history.least_success == 1 and needs.score == "learnability":
                found[path + EQUAL_SCORES] = (
                    "every episode is a success, so learnability favours no level; the levels may "
                    "be too easy"
                )
            low, high = needs.return_range or (-math.inf, math.inf)
            if least <= most and (most < low or least > high):
                found[path + "range"] = (
                    f"returns of {least:.3g} to {most:.3g} are all clipped to {low:g} to {high:g}; "
                    "see return_range"
                )
        return found

    def _diagnosis(self, row: Row, is_last: bool) -> Causes:
        """Returns what the learner's ``diagnose`` finds; at the end, only unfinished warm-ups."""
        setting = row.get("setting", 0)
        learner = self._experiment.learners[setting]
        metrics = {name: logs.number(value) for name, value in row.items()}
        if is_last:
            causes = causes_of(learner, metrics).items()
            return {k: f"at the run's end, {x}" for k, x in causes if kind_of(k) == WARM_UP}
        pace = row["update"], self._num_updates / 2, self._config.num_actors
        found = worth_a_warning(learner, metrics, *pace)
        is_mastered = self._history[setting].scores_have_differed
        return {k: x for k, x in found.items() if not (is_mastered and kind_of(k) == EQUAL_SCORES)}


class _History:
    """What all the seeds of one setting have shown so far. What only some of them show is luck."""

    least_success, least_return, most_return = math.inf, math.inf, -math.inf
    scores_have_differed = False

    def add(self, row: Row) -> None:
        success, returns = (logs.known([row.get(f"train/{x}")]) for x in ("success", "return"))
        self.least_success = min([self.least_success, *success])
        self.least_return = min([self.least_return, *returns])
        self.most_return = max([self.most_return, *returns])
        self.scores_have_differed = self.scores_have_differed or scores_differ(row)


def _skipped_data_warnings(row: Row) -> Causes:
    """Returns a message for each kind of data that has been skipped or cut short."""
    found = {name: f"{row[name]} {what}" for name, what in _SKIPPED.items() if row.get(name)}
    if (share := 1 - logs.number(row.get("eval/finished", 1))) > 1e-6:  # A mean of 1s may round.
        found["cut"] = f"{share:.0%} of the held-out episodes were cut short; see eval_max_steps"
    return found

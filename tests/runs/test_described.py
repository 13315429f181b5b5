"""A method's class is its whole description: options, help, warnings and logged arrays."""

import dataclasses
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import plrjax
from plrjax import cli, runs
from plrjax.host import Stateful
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.engine.plan import plan
from plrjax.runs.methods.fields import options_of
from plrjax.runs.options import dotted
from plrjax.runs.options.config_files import to_toml
from plrjax.runs.reporting.sheet import level_figure
from tests.helpers import KEY
from tests.runs.helpers import BOX, TINY, traced
from tests.runs.widening import Widening

FILE = "tests.runs.widening"
NAME = f"{FILE}:Widening"
QUICK = TINY.replace(agent="tests.runs.own_methods:hasty", network="", seeds=1, updates=4)

ALONE = f"--curriculum {NAME}"
MIXED = f"--curriculum mixture --mixture.curricula uniform {NAME}"
STAGED = f"--curriculum stages --stages.curricula {NAME} uniform --stages.until episodes=999"


@pytest.mark.parametrize(
    ("naming", "prefix"),
    [(ALONE, ""), (MIXED, "Widening/"), pytest.param(STAGED, "Widening/", marks=pytest.mark.slow)],
)
def test_a_class_gets_flags_sweeps_warnings_and_logged_arrays(naming, prefix, tmp_path, capsys):
    (tmp_path / "a.toml").write_text(to_toml(QUICK))
    flags = f"{naming} --widening.num-bins 10 --sweep widening.rate=0,0.125 --out {tmp_path}/run"
    assert cli.main(["train", str(tmp_path / "a.toml"), *flags.split()]) == 0
    (warning,) = (x for x in capsys.readouterr().err.splitlines() if "warning" in x)
    assert warning.startswith("plrjax: warning: seed 0 with widening.rate=0: ")
    assert warning.endswith("the corner has not grown; raise widening.rate")

    run = runs.resume(tmp_path / "run", updates=6, progress=False)
    rows = [row for row in run.snapshots() if row["setting"] == 1]
    widths = {row["update"]: row["arrays"][f"{prefix}corner.width"] for row in rows}
    assert widths == {0: 0, 4: 0.5, 5: 0.625, 6: 0.75}
    counts = rows[-1]["arrays"][f"{prefix}counts"]
    assert len(counts) == 10
    assert sum(counts) == list(run.metrics())[-1][f"curriculum/{prefix}num_draws"]
    titles = {axis.get_title() + axis.get_ylabel() for axis in level_figure(run, 1).axes}
    assert {f"{prefix}counts", f"{prefix}corner.width"} <= titles


@pytest.mark.parametrize("naming", [ALONE, MIXED, f"--sweep seeds=1,2 curriculum=plr,{NAME}"])
def test_help_comes_from_the_docstring(naming, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["train", "pendulum", *naming.split(), "--help"])
    assert (
        "[widening]: Draws from a corner of a box that grows with every update. "
        "--widening.rate X How much the corner grows in an update, as a share of the "
        "space. (default: 0.125) --widening.num-bins N The bins of the histogram of draws. "
        "(default: 8) --widening.label NAME (default: 'Mixed Case')"
    ) in " ".join(capsys.readouterr().out.split())


def test_it_describes_itself_in_a_loop_of_the_users_and_through_stateful():
    mixture = plrjax.Mixture([plrjax.Uniform(BOX), Widening(BOX, rate=0.0)])
    state = mixture.init(jax.random.key(0), 4)
    causes = {"widening/stuck": "in its part widening, the corner has not grown; raise `rate`"}
    assert mixture.diagnose(mixture.metrics(state)) == causes
    assert mixture.replace(weights=[1, 0]).diagnose(mixture.metrics(state)) == {}
    host = Stateful(mixture, state)
    drawn = host.sample(4)
    assert host.diagnose() == causes
    assert host.snapshot()["widening/counts"].tolist() == [drawn.part.sum()] + [0] * 7


class Kinds(plrjax.Scorer):
    whole: float = 1
    maybe: int | None = None
    either: int | float = 2
    untyped: Any = 0.5
    size: float = struct.field(pytree_node=False, default=0.25)
    mode: Literal["a", "b"] = "a"
    layers: Sequence[int] = (1, 2)
    pair: tuple[float, float] = (0.0, 1.0)
    listed: list[int] = dataclasses.field(default_factory=lambda: [1])
    name: str = "mine"
    table: Mapping[str, float] | None = None
    function: Callable | str = np.sum
    array: jax.Array | None = None
    Capital: float = 1.0
    _private: float = 1.0

    def score(self, memory, totals, levels):
        return memory, totals.returns


def test_the_options_are_the_fields_that_a_flag_can_set():
    assert {x.name: x.type for x in dataclasses.fields(options_of(Kinds, "kinds"))} == {
        "whole": float,
        "maybe": int | None,
        "either": float,
        "untyped": float,
        "size": float,
        "mode": Literal["a", "b"],
        "pair": tuple[float, ...],
        "listed": tuple[int, ...],
        "name": str,
        "layers": tuple[int, ...],
        "table": dict[str, float],
    }
    config = TINY.replace(plr={"score": "tests.runs.test_described:Kinds"}, kinds={"layers": [3]})
    score = Experiment(config).learner({}, None).curriculum.score
    assert (score.layers, score.table, score.function) == ((3,), None, np.sum)
    with pytest.raises(ValueError, match=r"kinds\.mode must be one of a, b; got 'c'"):
        config.replace(kinds={"mode": "c"})
    with pytest.raises(ValueError, match=r"'kinds\.clip'; did you mean '(?!ppo)"):
        config.replace(kinds={"clip": 1})
    static = plan(config.replace(sweep={"kinds.size": [1, 2], "kinds.whole": [1, 2]}))
    assert list(static.programs) == ["kinds.size=1", "kinds.size=2"]


def test_generated_options_go_through_toml_and_pickles(tmp_path):
    config = TINY.replace(curriculum=NAME, widening={"rate": 0.25}, mopps={"decay": 0.5})
    (tmp_path / "a.toml").write_text(to_toml(config))
    assert runs.read_config(tmp_path / "a.toml") == pickle.loads(pickle.dumps(config)) == config


def test_a_curriculum_that_asks_for_a_box_gets_one_beside_fixed_tasks():
    experiment = Experiment(TINY.replace(curriculum=NAME, num_tasks=5))
    assert experiment.learners[0].curriculum.space is BOX
    with pytest.raises(ValueError, match="Widening needs levels from a Box, as the option box"):
        Experiment(TINY.replace(curriculum=NAME, space="tests.runs.helpers:three"))


def test_a_class_may_have_the_name_of_a_section_or_of_another_class():
    config = TINY.replace(curriculum=f"{FILE}:PLR", own_plr={"capacity": 5}, return_range=(0, 2))
    curriculum = Experiment(config).learner({}, None).curriculum
    assert (curriculum.capacity, curriculum.return_range) == (5, (0, 2))
    options = dotted.options(config)
    assert (
        options["own_plr.temperature"].metadata["help"]
        == options["plr.temperature"].metadata["help"]
    )

    both = TINY.replace(sweep={"curriculum": [NAME, f"{FILE}:Other.Widening"]})
    learners = [x.experiment.learners[0] for x in plan(both).programs.values()]
    assert [x.curriculum.rate for x in learners] == [0.125, 0.5]


def test_a_class_leaves_its_sections_name_to_an_entry_that_has_it():
    for names in ([NAME, f"{FILE}:method"], [f"{FILE}:method", NAME]):
        both = TINY.replace(sweep={"curriculum": names}, widening={"twice": 0.375})
        found = [x.experiment.learners[0].curriculum.rate for x in plan(both).programs.values()]
        assert sorted(found) == [0.125, 0.75]


def test_an_entry_may_name_a_class_in_place_of_an_options_class():
    method = runs.Method(lambda setup, x: Widening(setup.endless, **vars(x)), {"wide": Widening})
    assert vars(method.options["wide"]()) == {"rate": 0.125, "num_bins": 8, "label": "Mixed Case"}


def test_a_snapshot_that_would_flood_the_logs_is_refused(tmp_path):
    with pytest.raises(runs.ConfigError, match="'everything' has 90,000 numbers"):
        runs.train(QUICK.replace(curriculum=f"{FILE}:Huge"), tmp_path / "run", progress=False)


@pytest.mark.parametrize(
    ("name", "kind", "field"),
    [
        ("task-forecast", plrjax.TaskForecast, "novelty"),
        ("mopps", plrjax.MoPPS, "target"),
        ("learning-progress", plrjax.LearningProgress, "rate"),
    ],
)
def test_the_curricula_for_lists_of_tasks_have_options_like_the_rest(name, kind, field):
    config = QUICK.replace(curriculum=name, num_tasks=8, **{f"{name}.{field}": 0.25})
    experiment = Experiment(config)
    assert traced(experiment)[0] is kind
    assert getattr(experiment.learners[0].curriculum, field) == 0.25
    with pytest.raises(ValueError, match="num_tasks must be at least 1"):
        Experiment(config.replace(num_tasks=0))


class Loose(plrjax.Uniform):
    space: plrjax.Space = plrjax.Seeds()
    rate: float | Literal["auto"] = "auto"
    noise: float | tuple[float, float] = (0.1, 0.2)
    decay: int = 0.9
    mode: str | None = struct.field(pytree_node=False, default="none")


def test_a_default_that_no_flag_could_give_is_kept_and_the_runs_space_is_always_given():
    config = TINY.replace(curriculum="tests.runs.test_described:Loose")
    assert vars(Experiment(config).learners[0].curriculum) == vars(Loose(BOX))


def test_a_combination_shows_the_forecast_of_the_part_in_use():
    parts = [plrjax.Forecast(plrjax.Box({"x": (low, low + 1.0)})) for low in (0.0, 5.0)]
    stages = plrjax.Stages(parts, [plrjax.Until(episodes=1)])
    state = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: stages.init(KEY, 2)))
    show = jax.jit(stages.snapshot)
    for stage, low in enumerate((0, 5)):
        (forecast,) = show(state.replace(stage=jnp.int32(stage))).values()
        assert set(np.floor(forecast["levels"]["x"]).tolist()) == {low}


def test_a_stored_sweep_of_an_option_with_no_effect_goes_on_as_a_sweep():
    config = TINY.replace(num_tasks=4, sweep={"plr.capacity": [4, 8]})
    for begun in (["plr.capacity=4"], []):
        with pytest.warns(UserWarning, match="is not swept"):
            programs = plan(config, begun, config.sweep).programs
        assert list(programs) == ["plr.capacity=4", "plr.capacity=8"]


class Faulty(plrjax.Uniform):
    """Makes the mistakes that people make.

    Parameters
    ----------
    result : str
        What it does
        wrong.
    """

    result: str = struct.field(pytree_node=False, default="list")

    def diagnose(self, metrics):
        return {"list": ["stuck"], "nothing": None}[self.result]

    def snapshot(self, state):
        return state.num_draws.low


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("list", "Faulty.diagnose must return a dict of messages by their causes, got a list"),
        ("error", "Faulty.diagnose failed with KeyError: 'error'"),
        ("nothing", None),
    ],
)
def test_a_faulty_diagnose_is_named_and_hides_no_other_parts_warning(result, message):
    mixture = plrjax.Mixture([Faulty(BOX, result), Widening(BOX)])
    causes = mixture.diagnose(mixture.metrics(mixture.init(KEY, 4)))
    assert causes.pop("faulty/diagnose", None) == (message and f"in its part faulty, {message}")
    assert list(causes) == ["widening/stuck"]


def test_a_faulty_snapshot_is_named_and_a_docstring_may_be_in_numpys_style():
    config = QUICK.replace(curriculum="tests.runs.test_described:Faulty")
    assert dotted.options(config)["faulty.result"].metadata["help"] == "What it does wrong."
    with pytest.raises(runs.ConfigError, match=r"Faulty\.snapshot must give a dict of arrays"):
        traced(Experiment(config))


def test_the_options_of_plr_are_said_to_miss_a_subclass():
    experiment = Experiment(TINY.replace(curriculum=f"{FILE}:PLR"))
    assert experiment.without_effect()["unused"].startswith("plr.capacity can have no effect")

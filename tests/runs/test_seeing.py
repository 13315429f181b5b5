"""What shows a run's result: each level's, the failed levels, the heat map and the film."""

import json
import pickle
import weakref

import imageio.v3
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rich
from PIL import Image

import plrjax
from plrjax import cli, envs, runs, training
from plrjax.runs import problems
from plrjax.runs.engine.evaluation import solvable_levels
from plrjax.runs.options.presets import make_problem
from plrjax.runs.reporting import film, level_results
from plrjax.runs.reporting.heat_map import heat_map
from plrjax.runs.storage.level_files import read_levels
from plrjax.saving.snapshots import without_keys
from tests.helpers import KEY
from tests.runs.helpers import HERE, TINY, Drawn, Walk, odd_levels, rows

pytestmark = pytest.mark.slow

CONFIG = TINY.replace(
    env=f"{HERE}:Drawn",
    space="",
    box={"distance": (0.5, 9.5)},  # Six steps cover 6 at most.
    eval_max_steps=0,
    level_measures=f"{HERE}:twice_the_distance",
    curriculum="uniform",
    updates=30,
    eval_every=30,
    ppo={"learning_rate": 0.1, "normalize_observations": True, "scale_rewards": True},
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.train(CONFIG, tmp_path_factory.mktemp("run"), progress=False)


def test_a_loaded_run_gives_its_environment_space_and_policy(run):
    loaded = runs.load(run.folder)
    assert loaded.space.bounds == {"distance": (0.5, 9.5)}
    policy, levels = loaded.policy(1, greedy=True), {"distance": np.array([1.0, 7.0], np.float32)}
    found = training.evaluate(KEY, loaded.env, policy, levels, loaded.env.max_steps, 8)
    assert found.success.tolist() == [1, 0]
    assert pickle.loads(pickle.dumps(loaded)).config == loaded.config
    with pytest.raises(ValueError, match="index"):
        loaded.policy(2)
    assert run.summary["mean"]["eval/finished"] == 1
    (top, *_) = next(run.levels())["top"]
    assert top["measures"]["twice"] == 2 * top["level"]["distance"]


def test_eval_lists_the_failed_levels_and_reads_them_back(run, tmp_path, capsys):
    command = ["eval", str(run.folder), "--greedy", "--json"]
    assert cli.main([*command, "--random-levels=60", f"--out={tmp_path}"]) == 0
    each, failed = (rows(tmp_path / name) for name in ("results.jsonl", "failed.jsonl"))
    assert [row["set"] for row in each] == ["held-out"] * 4 + ["random"] * 60
    printed = json.loads(capsys.readouterr().out)[1]["success"]
    np.testing.assert_allclose(np.mean([row["success"] for row in each[4:]], axis=0), printed)
    assert sorted(map(str, failed)) == sorted(str(x) for x in each if np.mean(x["success"]) < 0.5)
    assert min(row["level"]["distance"] for row in failed) > 4
    assert all(row in failed for row in each if row["level"]["distance"] > 6)
    assert Image.open(tmp_path / "heat_map.png").width > 300

    again = [f"--levels={tmp_path}/failed.jsonl", f"--out={tmp_path}/again", "--fail-below=2"]
    assert cli.main([*command, *again]) == 0
    replayed = rows(tmp_path / "again/results.jsonl")
    assert [row["level"] for row in replayed] == [row["level"] for row in failed]
    assert len(rows(tmp_path / "again/failed.jsonl")) == len(failed)


def test_a_level_that_gives_nan_is_failed_and_the_means_are_of_the_others(
    run, tmp_path, monkeypatch, capsys
):
    def step(self, key, state, action):
        return envs.EnvStep(state, state, jnp.log(state[0]), True, False, {"success": True})

    monkeypatch.setattr(Drawn, "step", step)
    levels = [{"distance": x} for x in (1.0, -1.0, np.e**2)]
    (tmp_path / "a.json").write_text(json.dumps(levels, indent=2))
    (tmp_path / "heat_map.png").write_text("mine")
    with pytest.warns(match=r"1 of the 3 levels of .*a.json gave NaN .*number 2"):
        found = runs.evaluate(run.folder, tmp_path / "a.json", out=tmp_path)
    assert (found[0]["num_rejected"], found[0]["return"]) == (1, pytest.approx([1, 1]))
    assert [row["level"] for row in rows(tmp_path / "failed.jsonl")] == [levels[1]]
    assert (tmp_path / "heat_map.png").read_text() == "mine"
    rich.print(runs.evaluation_table(found))
    assert "infinite" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["results.jsonl", "failed.jsonl", "heat_map.png"])
def test_eval_refuses_to_replace_the_users_file_before_it_plays(name, run, tmp_path, monkeypatch):
    monkeypatch.delattr(training, "evaluate")
    (tmp_path / name).write_text("mine")
    with pytest.raises(runs.ConfigError, match=f"{name} exists, and is not known"):
        runs.evaluate(run.folder, out=tmp_path)
    with pytest.raises(runs.ConfigError, match="is a file, not a folder"):
        runs.evaluate(run.folder, out=tmp_path / name / "below")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_eval_replaces_and_deletes_its_own_files_unless_they_were_changed(tmp_path):
    problem = problems.Problem(Walk(), plrjax.Box({"distance": (0.0, 9.0)}), 6)
    returns = np.array([[-50, np.nan, -70, -60, np.inf]])
    scores = training.Evaluation(returns, returns * np.nan, np.ones((1, 5)))

    def write(name):
        played = level_results.Played(name, {"distance": np.arange(5.0)}, scores)
        level_results.write(tmp_path, problem, [played], "return", None, share=0.3)

    write("random")
    assert [row["level"]["distance"] for row in rows(tmp_path / "failed.jsonl")] == [1, 4, 2]
    assert (tmp_path / "heat_map.png").exists()
    write("mine")
    assert not (tmp_path / "heat_map.png").exists()
    (tmp_path / "failed.jsonl").write_text("edited")
    with pytest.raises(runs.ConfigError, match=r"failed\.jsonl exists"):
        write("random")
    assert rows(tmp_path / "results.jsonl")[0]["set"] == "mine"


def test_more_random_levels_than_fit_in_memory_are_refused_before_any_is_drawn():
    problem = problems.Problem(Walk(), plrjax.Generated(lambda key: jnp.zeros(10**8)), 6)
    with pytest.raises(runs.ConfigError, match=r"1,000,000 random levels need 800,000\.0 GB"):
        solvable_levels(KEY, problem, 10**6)


@pytest.mark.parametrize("name", ["odd", "maze", "bit-flipping"])
def test_levels_of_any_space_come_back_whole(name, tmp_path):
    odd = problems.Problem(Walk(), odd_levels(), 6)
    problem = odd if name == "odd" else make_problem(runs.preset(name))
    levels = jax.device_get(without_keys(problem.space.sample_batch(KEY, 3)))
    lines = [
        {"level": problem.to_json(jax.tree.map(lambda x, i=i: x[i], levels))} for i in range(3)
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    found = read_levels(tmp_path / "a.jsonl", problem)
    like = jax.eval_shape(lambda: problem.space.sample_batch(KEY, 3))
    assert jax.eval_shape(lambda: found) == like
    jax.tree.map(np.testing.assert_array_equal, without_keys(found), levels)


SEEDED = problems.Problem(Walk(), plrjax.Seeds(), 6)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_level_file_as_people_save_it(encoding, tmp_path):
    text = ' {" Seed ": 4294967295} \r\n\r\n{"level": {"seed": 7.0}, "note": "x"}\r\n'
    (tmp_path / "A.JSONL").write_bytes(text.encode(encoding))
    assert read_levels(tmp_path / "A.JSONL", SEEDED)["seed"].tolist() == [2**32 - 1, 7]


SEEDS = [{"seed": 3}, {"level": {"seed": 4}}]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(SEEDS),
        json.dumps(SEEDS, indent=2),
        "\ufeff\r\n" + json.dumps(SEEDS, indent="\t").replace("\n", "\r\n"),
        "\n".join(json.dumps(level, indent=2) for level in SEEDS),
        "".join(f"\ufeff{json.dumps([level])}\r" for level in SEEDS),
    ],
)
def test_json_levels_may_be_in_a_list_and_laid_out_in_any_way(text, tmp_path):
    (tmp_path / "a.json").write_bytes(text.encode())
    assert read_levels(tmp_path / "a.json", SEEDED)["seed"].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"sed": 1}', "line 2: .*did you mean 'seed'"),
        ("{}", "line 2: the level lacks the field 'seed'"),
        ('{"seed": -1}', "seed must fit the dtype uint32"),
        ('{"seed": 1.5}', "seed must fit"),
        ('{"seed": 100000000000000000000000}', "seed must fit"),
        ('{"seed": NaN}', "finite numbers"),
        ('{"seed": "1"}', "finite numbers"),
        ('{"seed": [1, 2]}', "seed must have shape"),
        ("seed = 1", "line 2: it is not JSON"),
        ('[\n{"seed": 1},\n{}]', "line 2, item 2 of the list: the level lacks"),
        ('[\n{"seed": 1}\n{}]', "it is not JSON: Expecting ',' delimiter: line 4 column 1"),
        ("3", "must be an object with the fields seed"),
    ],
)
def test_a_bad_level_is_refused_by_its_line(line, cause, tmp_path):
    (tmp_path / "a.jsonl").write_text(f'{{"seed": 1}}\n{line}')
    with pytest.raises(runs.ConfigError, match=cause):
        read_levels(tmp_path / "a.jsonl", SEEDED)


def test_the_heat_map_has_the_means_of_the_dimensions_that_matter():
    box = plrjax.Box(dict.fromkeys("abcde", (0.0, 1.0)) | {"fixed": (2.0, 2.0)})
    levels = jax.device_get(box.sample_batch(KEY, 4000))
    *panels, _ = heat_map(box, levels, np.float32(levels["e"] > 0.5), "success").axes
    assert len(panels) == 6
    assert panels[-1].get_ylabel() == "e"
    cells = panels[-1].collections[0].get_array()
    assert (cells[:8].max(), cells[8:].min()) == (0, 1)


def test_the_heat_map_crosses_out_a_nan_and_scales_its_colours_to_the_other_returns():
    levels, returns = {"a": np.array([0.1, 0.2, 0.3, 0.9])}, np.array([-900, np.nan, -700, -100])
    panel, _ = heat_map(plrjax.Box({"a": (0.0, 1.0)}), levels, returns, "return").axes
    assert panel.collections[0].get_clim() == (-800, -100)
    assert panel.lines[0].get_xdata().tolist() == [0.2]


@pytest.mark.parametrize(("below", "wanted"), [(0.5, [2, 1]), (None, [2])])
def test_a_level_that_was_played_twice_is_judged_and_listed_once(below, wanted, tmp_path):
    levels, returns = np.array([0, 1, 2, 0, 1, 2]), np.array([[0.2, 0.4, 0.1, 1.0, 0.3, 0.0]])
    played = level_results.Played("mine", levels, training.Evaluation(returns, returns, returns))
    problem = problems.Problem(envs.from_gymnax("CartPole-v1"), plrjax.Seeds(), 9)
    level_results.write(tmp_path, problem, [played], "return", below, share=1 / 3)
    assert [row["level"]["level"] for row in rows(tmp_path / "failed.jsonl")] == wanted


def bars(frame):
    """The length of the bar in each tile of a row."""
    return [round(np.sum(frame[100, x : x + 320, 0] > 128) / 32) for x in (0, 324)]


def test_watch_films_given_levels_with_the_environments_renderer(run, tmp_path, capsys):
    (tmp_path / "two.jsonl").write_text('{"distance": 1}\n{"distance": 9}\n')
    command = ["watch", str(run.folder), "--greedy", f"--levels={tmp_path}/two.jsonl"]
    for name in ("film.gif", "film.mp4"):
        assert cli.main([*command, f"--out={tmp_path / name}"]) == 0
        assert name in capsys.readouterr().out
        frames = imageio.v3.imread(tmp_path / name, index=None)
        assert bars(frames[0]) == [1, 9]
        assert bars(frames[-1]) in ([0, 3], [0, 4], [0, 5])  # The walk is slippery.


def test_watch_finds_the_worst_levels_and_takes_a_renderer(run, tmp_path):
    seen = []

    def render(state):
        seen.append(state.tolist())
        return np.zeros((4, 6, 3), np.uint8)

    path = runs.watch(run.folder, "worst", render=render, num_levels=2, max_frames=4)
    assert path == run.folder / "watch.gif"
    assert min(distance for distance, _ in seen[:2]) > 5
    assert [time for _, time in seen[::2]] == [0, 2, 4, 6]
    for options, cause in (
        ({"render": lambda state: None}, "the renderer failed.*got a NoneType"),
        ({"out": tmp_path / "a.avi"}, "out must end in .gif or .mp4"),
        ({"index": 2}, "index"),
    ):
        with pytest.raises(runs.ConfigError, match=cause):
            runs.watch(run.folder, **options)


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
def test_a_film_holds_a_few_frames_at_a_time_and_replaces_only_a_film(name, tmp_path, monkeypatch):
    path, new, made, alive = tmp_path / name, Image.new, [], []

    def counted(*given):
        made.append(weakref.ref(image := new(*given)))
        return image

    def moments():
        for t in range(30):
            alive.append(sum(ref() is not None for ref in made))
            yield [Image.new("RGB", (28, 28), (8 * t, 0, 0)), Image.new("RGB", (28, 28), "blue")]

    monkeypatch.setattr(Image, "new", counted)
    film.write(path, moments(), fps=2)
    assert max(alive) < 10
    frames = imageio.v3.imread(path, index=None)[:30, 14, [14, 46], :3]
    wanted = [[(8 * t, 0, 0), (0, 0, 255)] for t in range(30)]
    np.testing.assert_allclose(frames, wanted, atol=12 * name.endswith("mp4"))

    film.check(path)
    path.write_text("mine")
    with pytest.raises(runs.ConfigError, match="exists, and is not known"):
        film.check(path)
    assert [x.name for x in tmp_path.iterdir()] == [name]


def test_watch_draws_each_frame_only_when_the_film_takes_it(run, monkeypatch):
    seen = []

    def write(path, moments, fps):
        assert path == run.folder / "watch-2.gif"
        assert len(next(moments)) == len(seen) == 2

    monkeypatch.setattr(film, "write", write)
    (run.folder / "watch.gif").write_text("mine")
    runs.watch(run.folder, render=lambda state: seen.append(state) or np.ones((2, 2)), num_levels=2)
    (run.folder / "watch.gif").unlink()


def test_wrappers_pass_on_the_time_limit_and_the_renderer():
    maze = envs.maze.Maze(9)
    env = envs.SuccessAtAnyStep(envs.RewardNoise(envs.FrameSkip(maze, 4, max_pool=False), 0.1))
    assert env.max_steps == 3
    level = envs.maze.RandomMazes(3, 3, 1).sample(KEY)
    np.testing.assert_array_equal(env.render(env.reset(KEY, level)[1]), envs.maze.render(level, 16))
    assert not hasattr(envs.Transformed(Walk()), "render")


@pytest.mark.parametrize("name", ["CartPole-v1", "FourRooms-misc"])
def test_gymnax_needs_no_space_and_is_drawn(name):
    problem = make_problem(runs.preset("custom").replace(env=name))
    assert (type(problem.space), problem.max_steps) == (plrjax.Seeds, 500)
    drawn = problem.env.render(problem.env.reset(KEY, {"seed": 0})[1])
    assert np.asarray(runs.reporting.film.picture(drawn, "")).std() > 5


def test_a_box_in_a_file_has_names_with_dots_and_keeps_a_start_that_fits(tmp_path):
    text = "[box]\npole.mass = [1, 2]\n[adr]\nstart = {pole.mass = 1.5, other = 3}"
    (tmp_path / "a.toml").write_text(text)
    config = runs.read_config(tmp_path / "a.toml").replace(box={"gravity": (1, 9)})
    assert config.box == {"pole.mass": (1, 2), "gravity": (1, 9)}
    assert config.adr.start == {"pole.mass": 1.5}


def test_a_config_that_was_pickled_without_the_newer_options_has_their_defaults():
    fields = dict(vars(runs.preset("cartpole")))
    fields |= {name: fields["sections"][name] for name in ("ppo", "sfl")}  # They were fields.
    for name in ("box", "encoder", "max_steps", "level_measures", "sections"):
        del fields[name]
    vars(old := object.__new__(runs.RunConfig)).update(fields)
    old = pickle.loads(pickle.dumps(old))
    assert old.replace(seeds=2) == runs.preset("cartpole").replace(seeds=2)


def test_a_cell_and_an_encoder_of_the_users_train_and_compiling_shows_its_stages(tmp_path, capsys):
    parts = {"encoder": "plrjax.agents:ObservationEncoder", "ppo": {"cell": "flax.linen:MGUCell"}}
    run = runs.train(CONFIG.replace(network="", updates=1, **parts), tmp_path)
    lines = [x for x in capsys.readouterr().err.splitlines() if "compiling," in x]
    assert sorted(line.split()[2] for line in lines) == list("1234")
    assert "cell" in run.state.agent.params["network"]["params"]
    with pytest.raises(runs.ConfigError, match="encoder has no effect on a network of yours"):
        runs.train(CONFIG.replace(**parts), tmp_path / "other")

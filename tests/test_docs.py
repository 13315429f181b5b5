"""Runs the code in the docs, and checks their links."""

import glob
import importlib.metadata
import re
import shlex
import sys
from pathlib import Path

import pytest

import plrjax
from plrjax import cli, runs
from plrjax.runs.engine import launch
from plrjax.runs.storage import run
from plrjax.runs.suites import SUITES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_NEEDS_OLD_GYMNAX = pytest.mark.skipif(
    not importlib.metadata.version("gymnax").startswith("0."),
    reason="rejax's own tasks need gymnax 0.0.9, which .ci/installs has",
)


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page):
    """The arguments of each plrjax command, also of one that srun or gcloud starts."""
    lines = re.findall(
        r"\bplrjax ((?:train|compare|eval|watch|report)\b[^\"\n]*)", "".join(blocks(page, "sh"))
    )
    return [shlex.split(line, comments=True) for line in lines]


def pages_with(find):
    """A page is left to the tests of the suites if its code names a suite or a trainer."""
    other_library = re.compile("|".join(["torch", "trl", "sb3", *SUITES]))

    def case(page):
        marks = [pytest.mark.suites] if other_library.search(str(find(page))) else []
        return pytest.param(page, id=page.name, marks=marks)

    return pytest.mark.parametrize("page", list(map(case, filter(find, PAGES))))


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A block that begins with a file's name as a comment is that file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for block in (block for page in PAGES for block in blocks(page, "(?:python|toml)")):
        if named := re.match(r"# (\w+\.(py|toml))\n", block):
            Path(named[1]).write_text(block)
            monkeypatch.delitem(sys.modules, Path(named[1]).stem, raising=False)
    (mazes,) = blocks(ROOT / "docs/reference/tasks.md", "text")
    for name in ("mine.txt", "more.txt", "published.txt"):
        Path(name).write_text(mazes)


@pytest.mark.slow
@pages_with(lambda page: blocks(page, "python"))
def test_the_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = blocks(page, "python")  # They hold their own assertions.
    for code in found if page.name == "README.md" else ["\n".join(found)]:
        exec(code, {})


@pytest.mark.slow
@pytest.mark.parametrize("left_out", "+-")
@pytest.mark.parametrize(
    "diff",
    [
        pytest.param(diff, id=f"{page.name}-{i}", marks=[_NEEDS_OLD_GYMNAX] * ("rejax" in diff))
        for page in PAGES
        for i, diff in enumerate(blocks(page, "diff"))
    ],
)
def test_both_sides_of_a_diff_run(diff, left_out):
    exec("\n".join(line[1:] for line in diff.splitlines() if line[:1] != left_out), {})
    assert len(re.findall(r"^\+", diff, re.MULTILINE)) <= 5


class Accepted(Exception):
    pass


@pytest.mark.slow
@pages_with(commands)
@pytest.mark.usefixtures("files")
@pytest.mark.filterwarnings("ignore")
def test_the_commands_pass_every_check_before_compiling(page, monkeypatch):
    """Each function makes its own checks, up to where it would compile or open a run."""

    def stop(*arguments, **options):
        raise Accepted

    def train(config, out, **options):
        return launch.train(config.replace(devices=1, init_from=""), **options | {"resume": False})

    def resume(folder, **changes):
        stored = runs.preset("maze")
        assert run.identity(stored.replace(**changes)) == run.identity(stored)
        raise Accepted

    monkeypatch.setattr(runs, "train", train)
    monkeypatch.setattr(runs, "resume", resume)
    monkeypatch.setattr(launch.Program, "compile", stop)
    monkeypatch.setattr(run, "begun", stop)
    monkeypatch.setattr(run, "agents", stop)
    monkeypatch.setattr(sys.modules[runs.report.__module__], "compare", stop)
    for words in commands(page):
        if "--help" not in " ".join(words) and not words[1].endswith("config.toml"):
            with pytest.raises(Accepted):
                cli.main([word for word in words if word != "--distributed"])


@pytest.mark.slow
@pages_with(commands)
@pytest.mark.usefixtures("files")
@pytest.mark.filterwarnings("ignore")
def test_the_commands_run_to_their_end_on_a_small_budget(page, monkeypatch):
    def train(config, *arguments, **options):
        small = {"updates": 1, "seeds": 2, "devices": 1, "num_actors": 8, "eval_levels": 8}
        small |= {"plr": {"capacity": 16}, "sfl": {"num_candidates": 16, "capacity": 8}}
        return launch.train(config.replace(**small), *arguments, **options)

    def resume(folder, **changes):
        return launch.resume(folder, **({"updates": 2} if changes else {}))

    monkeypatch.setattr(runs, "train", train)
    monkeypatch.setattr(runs, "resume", resume)
    monkeypatch.setitem(runs.evaluate.__kwdefaults__, "random_levels", 16)
    monkeypatch.setitem(runs.evaluate.__kwdefaults__, "num_episodes", 1)
    monkeypatch.setitem(runs.watch.__kwdefaults__, "max_frames", 4)
    for words in commands(page):
        words = [x for word in words for x in (glob.glob(word) if "*" in word else [word])]
        if "--help" not in " ".join(words):
            assert cli.main([word for word in words if word != "--distributed"]) == 0, words


def test_each_public_name_is_on_one_page_of_the_api():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    listed = re.findall(r"\w+", " ".join(re.findall(r"members: \[(.*?)\]", text, re.DOTALL)))
    assert sorted([*listed, "envs"]) == sorted(plrjax.__all__)


def test_no_block_is_in_a_language_that_the_tests_pass_over():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert set(re.findall(r"^```(.+)", text, re.MULTILINE)) == {
        "diff",
        "python",
        "sh",
        "toml",
        "text",
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor and target.parent.name != "api":  # `make docs` checks those.
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
            assert anchor in anchors, name

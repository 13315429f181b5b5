import chex
import pytest

from plrjax import runs
from plrjax.envs import maze
from tests.helpers import KEY

CLEAN = "#.v\n.G#\n\n<..G\n"


def test_reads_by_hand_and_pads():
    levels = maze.from_text(CLEAN)
    assert levels.walls.astype(int).tolist() == [
        [[1, 0, 0, 1], [0, 0, 1, 1]],
        [[0, 0, 0, 0], [1, 1, 1, 1]],
    ]
    assert (levels.agent.tolist(), levels.heading.tolist()) == ([[0, 2], [0, 0]], [1, 2])
    assert levels.goal.tolist() == [[1, 1], [0, 3]]


def test_what_is_written_reads_back():
    levels = maze.RandomMazes(5, 7, 12).sample_batch(KEY, 30)
    chex.assert_trees_all_equal(maze.from_text(maze.to_text(levels)), levels)


@pytest.mark.parametrize("goal", [[0, 0], [0, 2], [-1, -1], [2, 0]])
def test_a_maze_that_text_cannot_show_is_refused(goal):
    with pytest.raises(ValueError, match="is not on a free cell"):
        maze.to_text(maze.from_text(CLEAN)[0].replace(goal=goal))


SAVED = {
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "converted twice": CLEAN.replace("\n", "\r\r\n").encode(),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "no last ending": CLEAN.strip().encode(),
    "blank lines": ("\n\n" + CLEAN.replace("\n\n", "\n \n\t\n\n") + "\n\n").encode(),
    "letter case": CLEAN.swapcase().encode(),
    "stray spaces": CLEAN.replace("\n", " \t\n  ").replace(".G", ".\u00a0G").encode(),
    "spaced out": " ".join(CLEAN).encode(),
    "spaced out on a web page": "\xa0".join(CLEAN).encode(),
    "joined files": CLEAN.replace("<", "\ufeff<").encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", SAVED)
def test_ordinary_ways_of_saving_read_alike(name, tmp_path):
    (tmp_path / "mazes.txt").write_bytes(SAVED[name])
    chex.assert_trees_all_equal(runs.read_mazes(tmp_path / "mazes.txt"), maze.from_text(CLEAN))


BAD = {
    "line 1: there is no maze": b" \r\n",
    "line 3: 'x' is not a cell": b"\r\n>.\r\nGx",
    "line 2: '\ufffd' is not a cell": b">.\nG\xe9",
    "line 2: this row has 2 cells, but line 1 has 4 (a space is not a cell": b"####\n>  G",
    "line 2: a space is not a cell": b"#> .#\n#.# #\n# .G#",
    "line 1: U+00A0 (no-break space) is not a cell": ">\xa0.G\n#\xa0##".encode(),
    "line 2: U+00A0 (no-break space) is not a cell": "####\n>\xa0\xa0G".encode(),
    "line 2: U+3000 (ideographic space) is not a cell": "\u3000>G\n##\u3000".encode(),
    "line 1: a space is not a cell": b"## ##\n#> G#\n## ##",
    "line 3: the maze from here to line 4 has no goal": b">G\n\n>.\n..",
    "line 1: the maze from here to line 1 has no agent": b".G",
    "line 2: a second agent (> v < or ^), after the one on line 1": b">G\n<G",
    "line 1: a second goal": b">GG",
    "line 1: a maze has at most 128 cells a side": b">G" + b"." * 127,
    "line 129: a maze has at most 128 cells a side": b".\n" * 1000,
    "line 20001: more than 10,000 mazes": b">G\n\n" * 10_001,
    "at most 10 MB": b"." * 10_000_001,
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_gets_its_name_the_line_and_the_cause(message, tmp_path):
    (tmp_path / "mine.txt").write_bytes(BAD[message])
    with pytest.raises(runs.ConfigError, match=r"mine\.txt[,:] ") as error:
        runs.read_mazes(tmp_path / "mine.txt")
    assert message in str(error.value)

"""Whatever ``--help`` prints can be copied to the command line."""

import re
import shlex

import pytest

from plrjax import cli, runs
from plrjax.replay.hindsight import STRATEGIES
from plrjax.runs.methods.dqn import BUFFERS
from plrjax.runs.options import dotted, flags
from plrjax.runs.options.presets import PRESETS
from plrjax.runs.suites import SUITES


def printed(capsys, monkeypatch, columns, *words):
    monkeypatch.setenv("COLUMNS", str(columns))
    with pytest.raises(SystemExit, match="0"):
        cli.main(["train", *words])
    return capsys.readouterr().out


def test_each_presets_defaults_mean_the_same_when_typed(capsys, monkeypatch):
    text, parser = printed(capsys, monkeypatch, 10_000, "--help-on", "all"), cli._parser()
    entries_of_help = dict(re.findall(r"^  (--\S+)(?:.*\n   )?.*\(default: (.*)\)$", text, re.M))
    for preset in PRESETS:
        config = runs.preset(preset)
        wanted, words = dotted.values(config), []
        for flag in entries_of_help.keys() & set(map(flags.flag, wanted)):
            usual, *others = (x.partition(" for ") for x in entries_of_help[flag].split("; "))
            own = (value for value, _, names in others if preset in names.split(", "))
            words += [flag, *shlex.split(next(own, usual[0]))]
        typed = {k: x for k, x in vars(parser.parse_args(["train", *words])).items() if k in wanted}
        assert wanted.keys() - typed.keys() == {"preset", "earlier_budgets", "plrjax_version"}
        assert dotted.values(config.replace(**typed)) == wanted


@pytest.mark.parametrize("words", [[], ["maze"], ["--env", "playground:BallInCup"]])
def test_the_plain_help_fits_two_screens(words, capsys, monkeypatch):
    assert len(printed(capsys, monkeypatch, 80, *words, "--help").splitlines()) <= 70


def test_help_gives_the_named_presets_defaults_and_one_section_on_request(capsys, monkeypatch):
    def flags_and_defaults(*words):
        text = printed(capsys, monkeypatch, 10_000, *words)
        return dict(re.findall(r"^  (--\S+)(?:.*\n   )?.*\(default: (.*)\)$", text, re.M))

    assert flags_and_defaults("--help")["--curriculum"] == "the preset's"
    assert flags_and_defaults("maze", "--help")["--curriculum"] == "accel"
    assert flags_and_defaults("bit-flipping", "--help")["--num-actors"] == "256"
    assert "--plr.temperature" in flags_and_defaults("--help-on", "robust-plr")
    assert flags_and_defaults("--env", "jumanji:Snake-v1", "--help")["--num-actors"] == "64"
    section = flags_and_defaults("mountain-car", "--help-on", "ALP-GMM")
    assert {name.partition(".")[0] for name in section} == {"--alp-gmm"}
    assert "--eval-levels" in flags_and_defaults("--help-on=run")
    assert cli.main(["train", "--help-on", "pop"]) == 2
    assert "did you mean 'ppo'" in capsys.readouterr().err


def test_every_option_has_a_sentence_of_help():
    options = dotted.options(runs.preset("custom"))
    assert [k for k, x in options.items() if not x.metadata["help"].endswith(".")] == []
    for option, names in {
        "env": SUITES,
        "replay.buffer": BUFFERS,
        "replay.hindsight": STRATEGIES,
    }.items():
        assert [name for name in names if name not in options[option].metadata["help"]] == []


def test_a_users_default_keeps_its_case_and_no_name_is_broken_across_lines(capsys, monkeypatch):
    method = "--curriculum=tests.runs.own_methods:Near"
    narrow, wide = (printed(capsys, monkeypatch, x, method, "-h").split() for x in (50, 10_000))
    assert narrow == wide
    assert "(default: 'Mixed Case')" in " ".join(wide)


def test_a_flag_may_be_spelt_as_the_descriptions_spell_its_option():
    words = ["--ppo.hidden_sizes", "8", "--plr.score=max_mc", "a_b"]
    assert flags.respelt(words) == ["--ppo.hidden-sizes", "8", "--plr.score=max_mc", "a_b"]

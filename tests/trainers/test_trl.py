import dataclasses
import fnmatch
import inspect
import json
import os
import socket
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import accelerate
import datasets
import numpy as np
import pytest
import transformers
import trl

import plrjax
from plrjax.host import saved
from plrjax.host.trl import CurriculumGRPOTrainer
from plrjax.saving import migrations
from tests.trainers import grpo
from tests.trainers.grpo import GROUP, NUM_ROWS, Rewards, counts, dataset, expected_counts, trainer


def logged(run, name):
    return [row[name] for row in run.state.log_history if name in row]


@pytest.mark.parametrize(
    ("config", "num_generations"),
    [
        ({}, 6),
        ({"per_device_train_batch_size": GROUP, "gradient_accumulation_steps": 3}, 6),
        ({"num_iterations": 2}, 3),
        ({"per_device_train_batch_size": 6, "steps_per_generation": 2, "num_iterations": 3}, 1),
        ({"max_steps": -1, "num_train_epochs": 2}, 8),
    ],
)
def test_rewards_reach_their_prompts(config, num_generations, tmp_path):
    run = trainer(tmp_path, rewards := Rewards(), config)
    run.train()
    assert len(rewards.calls) == num_generations
    np.testing.assert_allclose(counts(run), expected_counts(rewards.calls), rtol=1e-6)
    shares = [np.mean(np.array(rows) > 0) for rows in rewards.calls]  # Row 0 earns nothing.
    assert logged(run, "curriculum/groups_with_gradient") == pytest.approx(shares)
    assert logged(run, "curriculum/num_draws")[-1] == 3 * num_generations


def test_several_reward_functions_are_weighted_and_none_is_left_out(tmp_path):
    def even_rows(row, **others):
        return [None if x % 2 else 1.0 for x in row]

    def low_rows(row, **others):
        return [2.0 if x < 6 and i % 2 else None for i, x in enumerate(row)]

    weights = {"reward_weights": [0.5, 0.25, 0.0]}
    seen = Rewards()
    run = trainer(tmp_path, [even_rows, low_rows, lambda **x: [None for _ in seen(**x)]], weights)
    run.train()
    answers, rows = expected_counts(seen.calls)[0], np.arange(NUM_ROWS)
    is_even, is_low = rows % 2 == 0, rows < 6
    scored = answers * np.where(is_even, 1, is_low / 2)
    np.testing.assert_allclose(counts(run), [scored, answers * (0.5 * is_even + 0.25 * is_low)])


def test_a_prompt_may_be_drawn_twice_in_a_batch(tmp_path):
    class Twice(grpo.Tally):
        def _draw(self, key, memory, where):
            return super()._draw(key, memory, where)[np.arange(len(where)) % 2]

    run = trainer(
        tmp_path, rewards := Rewards(), curriculum=lambda x: Twice(x, return_range=(0, 1))
    )
    run.train()
    assert all(len(set(rows)) == 2 for rows in rewards.calls)
    np.testing.assert_allclose(counts(run), expected_counts(rewards.calls), rtol=1e-6)


def test_evaluation_has_its_own_prompts_and_teaches_the_curriculum_nothing(tmp_path):
    config = {"eval_strategy": "steps", "eval_steps": 2, "per_device_eval_batch_size": 8}
    run = trainer(tmp_path, rewards := Rewards(), config, eval_dataset=dataset([20, 21]))
    run.train()
    evaluations = [rows for rows in rewards.calls if min(rows) >= 20]
    assert [sorted(rows) for rows in evaluations] == [[20] * 4 + [21] * 4] * 3
    trained = [rows for rows in rewards.calls if rows not in evaluations]
    np.testing.assert_allclose(counts(run), expected_counts(trained), rtol=1e-6)


def test_a_resumed_run_draws_what_the_whole_one_did(tmp_path):
    config = {"save_strategy": "steps", "save_steps": 3}
    whole = trainer(tmp_path, first := Rewards(), config)
    whole.train()
    resumed = trainer(tmp_path, second := Rewards(), config)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-3"))
    assert second.calls == first.calls[3:]
    np.testing.assert_array_equal(counts(resumed), counts(whole))
    with pytest.raises(ValueError, match=r"curriculum\.npz does not fit this dataset.*checksum"):
        trainer(tmp_path, Rewards(), train_dataset=dataset(range(1, 13))).train(True)


def test_a_checkpoint_of_the_plain_trainer_resumes_with_a_warning(tmp_path):
    config = {"save_strategy": "steps", "max_steps": 2}
    trainer(tmp_path, Rewards(), config, trl.GRPOTrainer).train()
    run = trainer(tmp_path, rewards := Rewards())
    with pytest.warns(UserWarning, match="so the curriculum starts anew"):
        run.train(resume_from_checkpoint=True)
    assert len(rewards.calls) == 4


@pytest.mark.parametrize(
    ("name", "curriculum", "rows"),
    [
        ("default", None, dataset),
        ("mopps", plrjax.MoPPS, dataset),
        ("template", None, grpo.with_template),
        ("system-prompt", None, grpo.with_system_prompt),
    ],
)
def test_a_checkpoint_of_format_2_opens_whole_and_resumes(name, curriculum, rows, tmp_path):
    """Each was saved after three steps of ``trainer``. Never make them anew."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/format-2/trl/checkpoints.zip") as file:
        file.extractall(tmp_path)
    path = tmp_path / "checkpoint-3/curriculum.npz"
    if name != "default":
        (tmp_path / f"{name}.npz").replace(path)
    stored = saved.read(path)
    run = trainer(tmp_path, rewards := Rewards(), curriculum=curriculum, train_dataset=rows())
    opened = {}

    class Opened(transformers.TrainerCallback):
        def on_train_begin(self, *given, **named):
            opened.update(run.curriculum.state_dict(), success=run.estimated_success())

    run.add_callback(Opened)
    with warnings.catch_warnings(record=True, action="always") as notices:
        run.train(resume_from_checkpoint=True)
    assert sum("from an earlier release" in str(x.message) for x in notices) == 1
    is_recounted = name == "system-prompt"
    assert any("features starts anew" in str(x.message) for x in notices) == is_recounted
    arrays, old = (
        {leaf[0]: x for leaf, x in zip(each["leaves"], each["arrays"], strict=True)}
        for each in (opened, stored)
    )
    for leaf, array in arrays.items():
        source = migrations.source_of(leaf, old, 2)
        if source in old and not (is_recounted and ".model." in leaf):
            np.testing.assert_array_equal(array, old[source], leaf)
    if is_recounted:
        assert arrays["state.memory.model.size"] == 0
    else:
        estimates = json.loads((tmp_path / "estimated_success.json").read_text())
        np.testing.assert_allclose(opened["success"], estimates[name], atol=1e-5)
    assert len(rewards.calls) == 3
    assert run.curriculum.metrics()["num_draws"] == 18
    if name == "template":
        with pytest.raises(ValueError, match=r"does not fit this dataset.*'prompt'"):
            trainer(tmp_path, Rewards(), curriculum=None).train(True)


def test_a_damaged_curriculum_file_is_named(tmp_path):
    trainer(tmp_path, Rewards(), {"save_strategy": "steps", "max_steps": 1}).train()
    path = tmp_path / "checkpoint-1/curriculum.npz"
    whole = path.read_bytes()
    for data in (b"", whole[: len(whole) // 2], whole[:200] + bytes(100) + whole[300:]):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"checkpoint-1/curriculum\.npz is damaged"):
            trainer(tmp_path, Rewards()).train(True)


def formatted(row, **others):
    return [1.0] * len(row)


def sometimes_formatted(row, **others):
    return [float(i % GROUP > 0) for i in range(len(row))]


def never_right(row, **others):
    return [0.0] * len(row)


def right(row, **others):
    """Rows 0 to 3 are solved half of the time, and the others never. It pays 2."""
    return [2.0 * (x < 4 and i % 2) for i, x in enumerate(row)]


def trained(folder, rewards, config=(), **named):
    run = trainer(folder, rewards, {"max_steps": 16} | dict(config), **{"curriculum": None} | named)
    run.train()
    return run


def test_a_reward_for_the_format_is_not_taken_for_success(tmp_path):
    assert trained(tmp_path, [formatted, never_right]).estimated_success().max() < 0.05
    rewards = [sometimes_formatted, never_right]
    with pytest.raises(ValueError, match="sometimes_formatted, never_right could mean success"):
        trained(tmp_path, rewards, {"max_steps": 1}).estimated_success()
    assert trained(tmp_path, rewards, success_reward=never_right).estimated_success().max() < 0.05


def test_success_is_that_of_the_named_reward_and_may_be_named_on_resuming(tmp_path):
    rewards = [sometimes_formatted, right]
    trained(tmp_path, rewards, {"save_strategy": "steps", "max_steps": 1})
    run = trainer(tmp_path, rewards, {"max_steps": 24}, curriculum=None, success_reward="right")
    run.train(resume_from_checkpoint=True)
    np.testing.assert_allclose(run.estimated_success(), [0.5] * 4 + [0] * 8, atol=0.1)
    with pytest.raises(ValueError, match="its name: sometimes_formatted, right; got 'rigth'"):
        trainer(tmp_path, rewards, success_reward="rigth")
    with pytest.raises(ValueError, match="outcome='success' needs success_reward="):
        trainer(tmp_path, rewards, curriculum=lambda x: plrjax.MoPPS(x, outcome="success"))


def test_mopps_finds_the_prompts_that_teach_beside_a_reward_for_the_format(tmp_path):
    run = trained(tmp_path, [formatted, right], curriculum=plrjax.MoPPS)
    assert np.mean(logged(run, "curriculum/groups_with_gradient")[6:]) > 0.8  # Uniform: 1 / 3.


def test_under_normalize_then_sum_a_rewards_units_change_no_draw(tmp_path):
    def draws(scale, offset, start=None):
        def style(row, **others):
            calls.append(row)
            return [offset + scale * (x % 3 + (x > 9) * (i % 2)) for i, x in enumerate(row)]

        calls, config = [], {"save_strategy": "steps", "save_steps": 4, "max_steps": 8}
        config["multi_objective_aggregation"] = "normalize_then_sum"
        run = trainer(tmp_path, [right, style], config, curriculum=plrjax.MoPPS)
        run.train(start)
        return calls, counts(run).tolist()

    calls, table = draws(1, 0)
    assert draws(1000, 50) == (calls, table)
    assert draws(1000, 50, str(tmp_path / "checkpoint-4")) == (calls[4:], table)


def test_by_default_it_learns_from_chats_which_prompts_teach(tmp_path):
    texts = [str(i % 10) * (1 + i % 4) for i in range(2000)]
    chats = datasets.Dataset.from_dict(
        {"prompt": [[{"role": "user", "content": x}] for x in texts]}
    )

    def only_pairs_teach(prompts, **others):
        assert not others.keys() & {"index", "features"}
        return [(len(x[0]["content"]) == 2) * (i % 2) for i, x in enumerate(prompts)]

    config = {"max_steps": 40, "per_device_train_batch_size": 8 * GROUP}
    run = trainer(tmp_path, only_pairs_teach, config, train_dataset=chats, curriculum=None)
    run.train()
    assert isinstance(run.curriculum.config, plrjax.TaskForecast)
    assert np.mean(logged(run, "curriculum/groups_with_gradient")[20:]) > 0.55  # Uniform: 0.25.
    by_length = run.estimated_success().reshape(-1, 4).mean(axis=0)
    np.testing.assert_allclose(by_length, [0, 0.5, 0, 0], atol=0.15)


def test_what_is_refused(tmp_path):
    with pytest.raises(TypeError, match="must be a Dataset and not a stream"):
        trainer(tmp_path, Rewards(), train_dataset=dataset().to_iterable_dataset())
    with pytest.raises(ValueError, match="curriculum has 3 tasks, and train_dataset 12 rows"):
        trainer(tmp_path, Rewards(), curriculum=plrjax.Sequential(plrjax.Finite(np.arange(3))))
    with pytest.raises(TypeError, match="curriculum must be a function"):
        trainer(tmp_path, Rewards(), curriculum="mopps")


def test_options_that_the_draws_cannot_follow_are_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match=r"train_dataset is missing.*environment_factory"):
        trainer(tmp_path, Rewards(), train_dataset=None, environment_factory=object)
    for config, cause in (
        ({"parallelism_config": accelerate.ParallelismConfig(tp_size=2)}, "tensor parallelism"),
        ({"accelerator_config": {"split_batches": True}}, "set split_batches=False"),
        ({"multi_objective_aggregation": "product"}, "multi_objective_aggregation must be one of"),
        ({"multi_objective_aggregation": "normalize_then_sum"}, "return_range at None"),
    ):
        with pytest.raises(ValueError, match=cause):
            trainer(tmp_path, Rewards(), config)
    for name, kind in (("cp_size", "context"), ("sp_size", "sequence")):
        args = grpo.arguments(tmp_path)  # GRPOConfig itself refuses these, if it is given them.
        args.parallelism_config = accelerate.ParallelismConfig(**{name: 2})
        with pytest.raises(ValueError, match=f"{kind} parallelism"):
            CurriculumGRPOTrainer("never loaded", Rewards(), args, dataset())

    class Ordered(CurriculumGRPOTrainer):
        def _get_train_sampler(self, dataset=None):
            return range(NUM_ROWS)

    with pytest.raises(ValueError, match="Ordered has its own _get_train_sampler"):
        trainer(tmp_path, Rewards(), kind=Ordered)


def test_a_model_that_is_split_over_processes_is_refused(tmp_path):
    run = trainer(tmp_path, Rewards())
    run.model._tp_size = 2  # As from_pretrained marks it.
    with pytest.raises(ValueError, match=r"tensor parallelism \(tp_size=2\)"):
        run.train()


def test_an_option_of_a_later_trl_must_keep_its_default(tmp_path, monkeypatch):
    later = dataclasses.make_dataclass(
        "Later", [("drop_easy", bool, False)], bases=(trl.GRPOConfig,)
    )
    monkeypatch.setattr(trl, "GRPOConfig", later)
    trainer(tmp_path, Rewards())
    with pytest.raises(ValueError, match="does not know the option drop_easy"):
        trainer(tmp_path, Rewards(), {"drop_easy": True})


def test_every_option_of_the_tested_trl_is_understood():
    if trl.__version__ not in plrjax.host.trl._TESTED:
        pytest.skip("another TRL may have more")
    names = {x.name for x in dataclasses.fields(trl.GRPOConfig)}
    names -= {x.name for x in dataclasses.fields(transformers.TrainingArguments)}
    names |= set(inspect.signature(trl.GRPOTrainer).parameters)
    for pattern in CurriculumGRPOTrainer.understood_options:
        names -= set(fnmatch.filter(names, pattern))
    assert not names


def test_a_trl_without_the_private_methods_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(trl.GRPOTrainer, "_generate_and_score_completions", lambda self, x: x)
    with pytest.raises(RuntimeError, match=r"no _generate_and_score_completions\(inputs\)"):
        trainer(tmp_path, Rewards())
    monkeypatch.undo()
    monkeypatch.delattr(trl.GRPOTrainer, "_calculate_rewards")
    with pytest.raises(RuntimeError, match=r"no _calculate_rewards.*tested with trl 1\."):
        trainer(tmp_path, Rewards())


def test_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    env = (
        os.environ
        | address
        | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    )
    command = [sys.executable, "-m", "tests.trainers.grpo", str(tmp_path)]
    processes = [subprocess.Popen(command, env=env | {"RANK": i, "LOCAL_RANK": i}) for i in "01"]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    results = [json.loads((tmp_path / f"{i}.json").read_text()) for i in "01"]
    calls = np.concatenate([result["whole"]["calls"] for result in results], axis=1)
    assert (np.ptp(calls.reshape(6, 3, GROUP), axis=2) == 0).all()
    for result in results:
        assert result["resumed"]["calls"] == result["whole"]["calls"][3:]
        for run in result.values():
            np.testing.assert_allclose(run["counts"], expected_counts(calls), rtol=1e-6)

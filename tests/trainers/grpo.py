"""A tiny GRPO run whose rewards tell its prompts apart. As a program, one of two processes."""

import json
import sys
from pathlib import Path

import datasets
import jax.numpy as jnp
import numpy as np
import tokenizers
import transformers
import trl

import plrjax
from plrjax.host.trl import CurriculumGRPOTrainer

NUM_ROWS, GROUP = 12, 4


def dataset(rows=range(NUM_ROWS)):
    """Rows 0 and 6 have the same prompt, and so on."""
    return datasets.Dataset.from_dict({"prompt": [str(i % 6) for i in rows], "row": list(rows)})


def with_system_prompt():
    system = {"role": "system", "content": "Think it over. " * 800}
    return dataset().map(lambda x: {"prompt": [system, {"role": "user", "content": x["prompt"]}]})


def with_template():
    return dataset().map(lambda x: {"prompt": f"What is {x['prompt']} + {7 ** x['row']}?"})


def saved_model(folder):
    """The tiny model, as a name that ``from_pretrained`` takes."""
    for part in model_and_tokenizer():
        part.save_pretrained(folder)
    return str(folder)


class Rewards:
    """Pays row / 11 for half of the answers. It notes the rows that it saw."""

    __name__ = "by_row"

    def __init__(self):
        self.calls = []

    def __call__(self, row, **others):
        self.calls.append(row)
        return [x / (NUM_ROWS - 1) * (i % 2) for i, x in enumerate(row)]


class Tally(plrjax.MoPPS):
    """Keeps the plain sum of each row's outcomes, so that a test can trace every reward."""

    def _revised(self, rows, groups):
        return rows + jnp.stack([groups.episodes, groups.episodes * groups.mean], axis=1)


def model_and_tokenizer():
    letters = {x: i for i, x in enumerate(["<pad>", "<eos>", *"0123456789"])}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE(letters, [])),
        pad_token="<pad>",
        eos_token="<eos>",
        chat_template="{% for message in messages %}{{ message.content }}{% endfor %}",
    )
    transformers.set_seed(0)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=12, num_hidden_layers=1, eos_token_id=1, **shape)
    )
    return model, tokenizer


def arguments(folder, config=()):
    options = {
        "per_device_train_batch_size": 3 * GROUP,
        "num_generations": GROUP,
        "max_completion_length": 2,
        "max_steps": 6,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "bf16": False,
        "disable_tqdm": True,
        "report_to": "none",
    }
    return trl.GRPOConfig(str(folder), **options | dict(config))


def trainer(folder, rewards, config=(), kind=CurriculumGRPOTrainer, **named):
    (model, tokenizer), args = model_and_tokenizer(), arguments(folder, config)
    if kind is CurriculumGRPOTrainer:
        named.setdefault("curriculum", lambda space: Tally(space, return_range=(0, 1)))
    named.setdefault("train_dataset", dataset())
    return kind(model, rewards, args, processing_class=tokenizer, **named)


def counts(trainer):
    """Each row's answers, and the sum of their rewards."""
    return trainer.curriculum.state.memory.table.T


def expected_counts(calls):
    answers = np.bincount(np.concatenate(calls), minlength=NUM_ROWS)
    return [answers, answers / 2 * np.arange(NUM_ROWS) / (NUM_ROWS - 1)]


if __name__ == "__main__":
    folder, results = Path(sys.argv[1]), {}
    # Each process has a group and a half.
    config = {"per_device_train_batch_size": 6, "save_strategy": "steps", "save_steps": 3}
    for name, start in (("whole", None), ("resumed", str(folder / "checkpoint-3"))):
        run = trainer(folder, rewards := Rewards(), config | {"ddp_backend": "gloo"})
        run.train(start)
        run.accelerator.wait_for_everyone()
        results[name] = {"calls": rewards.calls, "counts": counts(run).tolist()}
    (folder / f"{run.args.process_index}.json").write_text(json.dumps(results))

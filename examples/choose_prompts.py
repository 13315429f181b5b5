"""GRPO on sums, with TRL and a small chat model: `python choose_prompts.py [MODEL] [STEPS]`.

This needs plrjax[trl]. Only the trainer's import differs from a run without a curriculum.
"""

import random
import re
import sys

import datasets
import torch
from trl import GRPOConfig

from plrjax.host.trl import CurriculumGRPOTrainer


def row(digits):
    a, b = (random.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
    prompt = [{"role": "user", "content": f"What is {a} + {b}?"}]
    return {"prompt": prompt, "answer": a + b, "digits": digits}


def is_right(completions, answer, **other_columns):
    last_numbers = (
        re.findall(r"\d+", chat[0]["content"].replace(",", ""))[-1:] for chat in completions
    )
    return [float(found == [str(x)]) for found, x in zip(last_numbers, answer, strict=True)]


if __name__ == "__main__":
    model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
    random.seed(0)
    dataset = datasets.Dataset.from_list([row(1 + i % 6) for i in range(3000)])
    args = GRPOConfig(
        "runs/sums",
        max_steps=int(sys.argv[2]) if sys.argv[2:] else 5,
        per_device_train_batch_size=16,
        num_generations=4,
        max_completion_length=32,
        logging_steps=1,
        bf16=torch.cuda.is_available(),
    )
    trainer = CurriculumGRPOTrainer(model, is_right, args, dataset)
    trainer.train()
    by_digits = trainer.estimated_success().reshape(-1, 6).mean(axis=0)
    print("Estimated success on 1 to 6 digits:", *(f"{x:.0%}" for x in by_digits))

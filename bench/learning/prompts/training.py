"""One run of GRPO, to a budget of generated tokens."""

import tempfile

import datasets
import numpy as np
import torch
import transformers
import trl
from trl.trainer.utils import pad

from bench.learning.prompts import tasks

NUM_PROMPTS, GROUP, NUM_MARKS = 16, 8, 8


class DynamicSampling(trl.GRPOTrainer):
    """DAPO's: generates until a batch of groups have a gradient. Any surplus is trained on too."""

    def _generate_and_score_completions(self, inputs):
        kept = []
        while len(kept) < len(inputs):
            drawn = np.random.choice(len(self.train_dataset), NUM_PROMPTS, replace=False)
            rows = self.train_dataset.__getitems__(drawn.repeat(GROUP).tolist())
            batch = super()._generate_and_score_completions(rows)
            del batch["num_items_in_batch"]
            teaches = batch["advantages"].view(-1, GROUP).any(1).repeat_interleave(GROUP)
            kept += [{k: x[i] for k, x in batch.items()} for i in teaches.nonzero()[:, 0]]
        batch = {"advantages": torch.stack([row.pop("advantages") for row in kept])}
        for name in kept[0]:
            side = "left" if name.startswith("prompt") else "right"
            batch[name] = pad([row[name] for row in kept], padding_side=side)
        return batch | {"num_items_in_batch": batch["completion_mask"].sum()}


class Judge(transformers.TrainerCallback):
    """Pays for right answers, counts their tokens, and tests the model at even marks."""

    def __init__(self, test, budget):
        self.test, self.budget = tasks.encoded(test), budget
        self.tokens, self.answers, self.teaching, self.curve = 0, 0, [], []

    def reward(self, completions, completion_ids, answer, **columns):
        rewards = [float(given == right) for given, right in zip(completions, answer, strict=True)]
        self.tokens += sum(map(len, completion_ids))
        self.answers += len(completions)
        self.teaching.extend(np.ptp(np.reshape(rewards, (-1, GROUP)), axis=1) > 0)
        return rewards

    def on_step_end(self, args, state, control, model, **others):
        if self.tokens >= len(self.curve) * self.budget / NUM_MARKS:
            accuracy = float(tasks.is_right(model, *self.test).mean())
            self.curve.append([self.tokens, accuracy])
        control.should_training_stop = len(self.curve) > NUM_MARKS

    on_train_begin = on_step_end


def run(task, size, budget, make_trainer, learning_rate, seed):
    train, test = tasks.split(task, seed)
    judge = Judge(test, budget)
    prompts, answers = zip(*train[:size], strict=True)
    with tempfile.TemporaryDirectory() as folder:
        args = trl.GRPOConfig(
            folder,
            per_device_train_batch_size=NUM_PROMPTS * GROUP,
            num_generations=GROUP,
            max_completion_length=max(map(len, answers)) + 1,
            learning_rate=learning_rate,
            lr_scheduler_type="constant_with_warmup",
            warmup_steps=10,
            max_steps=10**6,
            seed=seed,
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            report_to="none",
        )
        trainer = make_trainer(
            tasks.start(task, seed),
            judge.reward,
            args,
            datasets.Dataset.from_dict({"prompt": prompts, "answer": answers}),
            processing_class=tasks.TOKENIZER,
            callbacks=[judge],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return {
        "curve": judge.curve,
        "teaching": float(np.mean(judge.teaching)),
        "answers": judge.answers,
    }

"""Prompts with checkable answers, and a tiny model that supervised training has half taught."""

import string
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

STARTS = Path("runs/prompts/starts")
NUM_TEST = 2_000


def addition(rng, size):
    a, b = rng.integers(10 ** (size - 1), 10**size, 2)
    return f"{a}+{b}=", str(a + b)


def sorting(rng, size):
    letters = rng.choice(list(string.ascii_lowercase), size)
    return "".join(letters) + "=", "".join(sorted(letters))


# The maker, the sizes that GRPO meets, those of the supervised start, and where that stops: at
# this accuracy on this size.
TASKS = {
    "sums": (addition, (1, 2, 3, 4), (1, 2, 2, 2), (2, 0.25)),
    "sorting": (sorting, range(3, 11), range(2, 7), (5, 0.75)),
    "equal": (addition, (2,), (1, 2, 2, 2), (2, 0.25)),
}


def tokenizer():
    letters = ["<pad>", "<eos>", *string.digits, *string.ascii_lowercase, "+", "="]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(letters)}, []))
    core.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="<eos>"
    )


TOKENIZER = tokenizer()
_IDS = TOKENIZER.get_vocab()


def split(task, seed):
    """Distinct (prompt, answer) pairs to train on, and others to judge by."""
    make, sizes, *_ = TASKS[task]
    rng = np.random.default_rng([seed, 1])
    pairs = list(dict.fromkeys(make(rng, rng.choice(sizes)) for _ in range(30_000)))
    pairs = [pairs[i] for i in rng.permutation(len(pairs))]
    return pairs[NUM_TEST:], pairs[:NUM_TEST]


def encoded(pairs):
    """Tokens, and labels that are -100 but for the answer and its end."""
    width = max(len(prompt + answer) for prompt, answer in pairs) + 1
    ids, labels = np.zeros((len(pairs), width), int), np.full((len(pairs), width), -100)
    for i, (prompt, answer) in enumerate(pairs):
        row = [*map(_IDS.get, prompt + answer), _IDS["<eos>"]]
        ids[i, : len(row)], labels[i, len(prompt) : len(row)] = row, row[len(prompt) :]
    return torch.tensor(ids), torch.tensor(labels)


@torch.no_grad()
def is_right(model, ids, labels):
    """Whether greedy decoding would give each answer."""
    guesses, labels = model(ids).logits.argmax(-1)[:, :-1], labels[:, 1:]
    return ((guesses == labels) | (labels < 0)).all(1).numpy()


def start(task, seed):
    """A two-layer Llama. It has seen no prompt that any task with its maker is judged on."""
    make, _, sizes, (size, accuracy) = TASKS[task]
    torch.manual_seed(seed)
    shape = {
        "vocab_size": len(_IDS),
        "hidden_size": 64,
        "intermediate_size": 192,
        "num_hidden_layers": 2,
    }
    special = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    config = transformers.LlamaConfig(num_attention_heads=4, **shape, **special)
    model = transformers.LlamaForCausalLM(config)
    if (path := STARTS / f"{make.__name__}-{seed}.pt").exists():
        model.load_state_dict(torch.load(path))
        return model
    alike = [name for name in TASKS if TASKS[name][0] is make]
    held_out = {pair for name in alike for pair in split(name, seed)[1]}
    rng = np.random.default_rng([seed, 2])

    def batch(sizes, n):
        pairs = (make(rng, rng.choice(sizes)) for _ in range(n))
        return encoded([pair for pair in pairs if pair not in held_out])

    probe, optimizer = batch([size], 400), torch.optim.AdamW(model.parameters(), 2e-3)
    while is_right(model, *probe).mean() < accuracy:
        for _ in range(10):
            ids, labels = batch(sizes, 64)
            optimizer.zero_grad()
            model(ids, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    STARTS.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), path)
    return model

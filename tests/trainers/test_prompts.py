import itertools

import datasets
import jax
import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pytest

import plrjax
from plrjax.host import prompt_space, prompts

TEXTS = ["12+34=", "Sort: b, A\n(now)", "", "é" * 40]


def features(*given):
    return {k: np.asarray(x) for k, x in prompt_space(*given).levels["features"].items()}


def test_the_counts_of_a_text_by_hand():
    found = features(TEXTS)["prompt"]
    # Bytes; digits, small letters, capitals, spaces, lines, operators, brackets and others.
    counts = [
        [6, 4, 0, 0, 0, 0, 2, 0, 0],
        [16, 0, 7, 2, 2, 1, 0, 2, 2],
        [0] * 9,
        [80, *[0] * 7, 80],
    ]
    np.testing.assert_array_equal(found[:, :9], np.round(16 * np.log1p(counts)))
    np.testing.assert_allclose(np.expm1(found[:, 9:] / 16).sum(axis=1), [6, 16, 0, 80], rtol=0.04)


def test_the_hash_is_as_pinned():
    """A checkpoint of the TRL trainer is refused if its features have changed."""
    (pairs,) = features(["12+34="])["prompt"][:, 9:]
    hashed = [
        (256 * a + b) * 0x9E3779B1 % 2**32 >> 16 for a, b in itertools.pairwise(b"\x0012+34=")
    ]
    assert set(np.flatnonzero(pairs)) == {x % 64 for x in hashed}


def test_a_rows_features_do_not_depend_on_its_container(monkeypatch):
    expected = features(TEXTS)["prompt"]
    chats = [[{"role": "user", "content": text}] for text in TEXTS]
    parts = [[{"role": "user", "content": [{"type": "text", "text": x}]}] for x in TEXTS]
    monkeypatch.setattr(prompts, "_ROWS_AT_ONCE", 3)
    monkeypatch.setattr(prompts, "_BYTES_AT_ONCE", 10)
    for dataset in (
        chats,
        parts,
        {"prompt": np.array(TEXTS)},
        [{"prompt": text} for text in TEXTS],
        datasets.Dataset.from_dict({"prompt": chats}),
        datasets.Dataset.from_dict({"prompt": TEXTS}).with_format("numpy"),
    ):
        np.testing.assert_array_equal(features(dataset)["prompt"], expected)
    np.testing.assert_array_equal(features(TEXTS[::-1])["prompt"], expected[::-1])


def test_the_rows_of_a_table_count_by_position_whatever_their_labels():
    chats = [[{"role": "user", "content": [{"type": "text", "text": x}]}] for x in TEXTS]
    columns = {"prompt": chats, "source": ["a", None, "bb", "a"], "grade": [3, 1, None, 2]}
    expected, table = features(columns), pa.table(columns)
    frame = table.to_pandas().set_axis([2, 0, 3, 1])
    for dataset in (
        frame,
        frame.set_axis(list("wxyz")).astype({"grade": "Int64", "source": "category"}),
        dict(frame.items()),
        frame.to_dict(),
        table,
        table.to_batches()[0],
        *(datasets.Dataset(table).with_format(x) for x in ("pandas", "arrow")),
    ):
        np.testing.assert_equal(features(dataset), expected)
    series = pd.Series(TEXTS, index=[2, 0, 3, 1])
    records = np.array([(x,) for x in TEXTS], [("prompt", "U40")])
    for dataset in (series, frame["prompt"], pa.array(TEXTS), series.to_dict().values(), records):
        np.testing.assert_equal(features(dataset), {"prompt": expected["prompt"]})


def long_text(seed, size=12_000):
    return "".join(np.random.default_rng(seed).choice(list("abcdefghij 0123456789+.\n"), size))


def sums(size):
    """Returns the digits of each sum's numbers, and its text."""
    rng = np.random.default_rng(0)
    digits = rng.integers(1, 9, size)
    pairs = rng.integers(10 ** (digits - 1), 10**digits, (2, size)).T
    return digits, [f"What is {a} + {b}?" for a, b in pairs]


def test_a_long_shared_text_adds_nothing_wherever_it_stands():
    shared, (digits, texts) = long_text(0), sums(64)
    system = {"role": "system", "content": shared}
    for dataset in (
        [[system, {"role": "user", "content": x}] for x in texts],
        [shared + x for x in texts],
        [x + shared for x in texts],
        [x.replace("+", shared) for x in texts],
    ):
        expected = np.round(16 * np.log1p(2 * (digits - 1)))
        np.testing.assert_array_equal(features(dataset)["prompt"][:, :2].T, [expected] * 2)
    # One row lacks the text. Further features say which rows have it.
    found = features(["?", *(shared + x for x in texts)])["prompt"]
    np.testing.assert_array_equal(found[1:, 1], expected)
    assert found[:, 73].tolist() == [0] + [150] * 64  # 16 log 12,000.


def test_the_end_of_a_long_text_counts():
    found = features([*["a"] * 30, "a" * 70_000 + "1", "a" * 70_000 + "123"])["prompt"]
    assert found[-2:, 1].tolist() == [11, 22]  # 16 log 2 and 16 log 4.


@jax.jit
def useful_draws(space, success, key):
    curriculum = plrjax.TaskForecast(space)

    def step(state, key):
        draw_key, luck_key = jax.random.split(key)
        state, drawn = curriculum.sample(draw_key, state, 16)
        rewards = jax.random.uniform(luck_key, (8, 16)) < success[drawn.task]
        state = curriculum.update(state, drawn, plrjax.Trajectory.from_episodes(rewards))
        return state, success[drawn.task] == 0.5

    return jax.lax.scan(step, curriculum.init(key, 16), jax.random.split(key, 40))[1][15:].mean()


def test_draws_are_as_useful_under_system_prompts():
    digits, texts = sums(2000)
    success = np.select([digits < 3, digits == 3], [1.0, 0.5])

    def share(*shared):
        space = prompt_space([shared[i % len(shared)] + x for i, x in enumerate(texts)])
        return np.mean([useful_draws(space, success, jax.random.key(i)) for i in range(3)])

    assert (plain := share("")) > 0.45  # Uniform draws give 0.125.
    assert share(long_text(0)) > 0.9 * plain
    assert share(long_text(0, 3000), long_text(1, 3000), "") > 0.75 * plain


def test_columns_of_every_kind():
    dataset = datasets.Dataset.from_dict(
        {
            "prompt": ["a", "b", "c"],
            "grade": [3, None, 2**62],
            "source": ["maths", "code", "maths"],
            "embedding": [[0.5, 1], [2, 3], None],
            "numbers": [[1], [1, 2], [1, 2, 3]],
            "extra": [{"tests": ["x"]}, {"tests": []}, {"tests": ["x"]}],
            "image": [PIL.Image.new("L", (2, 2))] * 3,
            "blank": [None] * 3,
        }
    )
    found = features(dataset)
    assert found.keys() == {"prompt", "grade", "source", "embedding", "numbers", "extra"}
    np.testing.assert_allclose(found["grade"][:, 0], [3, np.nan, 1e15])
    assert (np.diff(found["numbers"][:, 0].astype(int)) > 0).all()
    for name in ("source", "extra"):
        assert found[name][0].tolist() == found[name][2].tolist() != found[name][1].tolist()
    (only,) = features(dataset, "embedding").values()
    np.testing.assert_array_equal(only, [[0.5, 1], [2, 3], [np.nan] * 2])
    assert prompt_space(dataset).levels["index"].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="did you mean 'embedding'"):
        prompt_space(dataset, "embeddings")
    with pytest.raises(TypeError, match="'image' has neither text nor numbers"):
        prompt_space(dataset, ["prompt", "image"])


def test_a_columns_kind_is_found_over_the_whole_dataset_and_gaps_are_missing():
    rows = [{"prompt": "a"}] * 5000 + [{"prompt": "a", "level": 2, "meta": {"type": "x"}}] * 5000
    found = features(rows)
    np.testing.assert_array_equal(found["level"][[0, -1], 0], [np.nan, 2])
    assert found["meta"][-1].any()
    (found,) = features({"e": [[1, 2], [], [None, 3]]}, "e").values()
    np.testing.assert_array_equal(found, [[1, 2], [np.nan] * 2, [np.nan, 3]])
    with pytest.raises(ValueError, match="'e' must have vectors of one length"):
        prompt_space({"e": [[1, 2], [1]]}, "e")


def test_few_images_are_decoded(monkeypatch):
    decoded, image = [], PIL.Image.new("L", (2, 2))
    dataset = datasets.Dataset.from_dict({"prompt": ["123"] * 300, "image": [image] * 300})
    monkeypatch.setattr(datasets.Image, "decode_example", lambda *x, **y: decoded.append(1))
    assert features(dataset).keys() == {"prompt"}
    assert len(decoded) == 128
    changed = dataset.with_transform(lambda rows: {"text": [x[:2] for x in rows["prompt"]]})
    assert features(changed).keys() == {"text"}


def test_what_is_no_list_of_rows_is_refused():
    for dataset in ([], {}, {"prompt": ["a"], "answer": []}):
        with pytest.raises(ValueError, match="must have rows, as many in each column"):
            prompt_space(dataset)
    for dataset in ("1+1=", iter(TEXTS), set(TEXTS)):
        with pytest.raises(TypeError, match="must be a Dataset, a dict of columns or a list"):
            prompt_space(dataset)
    with pytest.raises(TypeError, match="the column 'a' must have a value for each row, got str"):
        prompt_space({"a": "1+1=", "b": "2+2="})
    with pytest.raises(ValueError, match="two columns of one name"):
        prompt_space(pd.DataFrame([["a", "b"]], columns=["prompt", "prompt"]))
    with pytest.raises(TypeError, match=r"has the splits \['train'\]; give one of them"):
        prompt_space(datasets.DatasetDict(train=datasets.Dataset.from_dict({"prompt": TEXTS})))

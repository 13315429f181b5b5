import itertools

import datasets
import numpy as np
import PIL.Image
import pytest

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


def test_a_rows_features_depend_on_its_text_alone(monkeypatch):
    expected = features(TEXTS)["prompt"]
    chats = [[{"role": "user", "content": text}] for text in TEXTS]
    parts = [[{"role": "user", "content": [{"type": "text", "text": x}]}] for x in TEXTS]
    monkeypatch.setattr(prompts, "_ROWS_AT_ONCE", 3)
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


def test_few_images_are_decoded_and_a_long_text_is_counted_in_part(monkeypatch):
    decoded, image = [], PIL.Image.new("L", (2, 2))
    dataset = datasets.Dataset.from_dict({"prompt": ["1" * 20_000] * 300, "image": [image] * 300})
    monkeypatch.setattr(datasets.Image, "decode_example", lambda *x, **y: decoded.append(1))
    found = features(dataset)["prompt"]
    assert len(decoded) == 128
    np.testing.assert_array_equal(found[-1, :2], np.round(16 * np.log1p([20_000, 8192])))
    changed = dataset.with_transform(lambda rows: {"text": [x[:2] for x in rows["prompt"]]})
    assert features(changed).keys() == {"text"}


def test_what_is_no_list_of_rows_is_refused():
    for dataset in ([], {}, {"prompt": ["a"], "answer": []}):
        with pytest.raises(ValueError, match="must have rows, as many in each column"):
            prompt_space(dataset)
    for dataset in ("1+1=", iter(TEXTS)):
        with pytest.raises(TypeError, match="must be a Dataset, a dict of columns or a list"):
            prompt_space(dataset)
    with pytest.raises(TypeError, match=r"has the splits \['train'\]; give one of them"):
        prompt_space(datasets.DatasetDict(train=datasets.Dataset.from_dict({"prompt": TEXTS})))

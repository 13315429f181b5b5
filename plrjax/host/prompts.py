"""Turns a dataset of prompts into a space, with features that say how hard each may be."""

import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plrjax import Finite
from plrjax._core import checks

_ROWS_AT_ONCE, _NUM_PROBES = 512, 128
_LONGEST = 8192  # Of a text, the bytes that are counted.
_PROMPT_BUCKETS, _OTHER_BUCKETS = 64, 16
_KINDS = r"\d", "[a-z]", "[A-Z]", " ", "\n", r"[-+*/=^<>\\]", r"[][(){}]", "(?s)."
_KIND_OF_BYTE = np.array(
    [[bool(re.match(kind, chr(byte))) for kind in _KINDS].index(True) for byte in range(256)]
)

Reader = Callable[[list], np.ndarray]


def prompt_space(dataset: Any, columns: str | Sequence[str] | None = None) -> Finite:
    """A task for each row of a dataset. Its level has the row's ``index``, and its ``features``.

    The features of a text are the logarithms of counts: of its bytes, of its digits, letters,
    spaces, lines, operators and brackets, and of its pairs of letters, hashed. A chat, or other
    nested data, counts as the text within it. Numbers, and vectors of one length such as
    embeddings, are used as they are. Images, sound and bytes are left out.

    >>> space = prompt_space({"prompt": ["1+1=", "12+34="], "grade": [1, 2]})
    >>> len(space), space.levels["features"]["grade"].tolist()
    (2, [[1.0], [2.0]])

    Args:
        dataset: A Hugging Face ``Dataset``, a dict of columns, or a list of rows or of prompts.
            128 rows, spread over it, show what kind each column is.
        columns: The name or names of those to use. By default, all.
    """
    if isinstance(dataset, str) or not hasattr(dataset, "__len__"):
        raise TypeError(
            "dataset must be a Dataset, a dict of columns or a list, since a curriculum draws its "
            f"rows in any order; got {type(dataset).__name__}"
        )
    if isinstance(dataset, Mapping) and any(hasattr(x, "column_names") for x in dataset.values()):
        raise TypeError(f"dataset has the splits {list(dataset)}; give one of them")
    lengths = set(map(len, dataset.values())) if isinstance(dataset, Mapping) else {len(dataset)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"dataset must have rows, as many in each column; got {sorted(lengths)}")
    size = lengths.pop()
    probes = np.linspace(0, size - 1, min(size, _NUM_PROBES)).round().astype(int).tolist()
    probed = _rows(dataset, probes)
    if columns is not None:
        names = [columns] if isinstance(columns, str) else columns
        for name in names:
            checks.one_of("each of columns", name, probed)
            _check_named(name, probed[name])
        probed = {name: probed[name] for name in names}
    readers = {name: read for name, x in probed.items() if (read := _reader(name, x))}
    if hasattr(dataset, "select_columns") and dataset.format["type"] != "custom":  # No transform.
        dataset = dataset.select_columns(list(readers))  # Images would be decoded for nothing.

    features = {}
    for name, read in readers.items():
        example = read(probed[name][:1])
        features[name] = np.empty((size, example.shape[1]), example.dtype)
    for start in range(0, size if readers else 0, _ROWS_AT_ONCE):
        span = range(size)[start : start + _ROWS_AT_ONCE]
        batch = _rows(dataset, span)
        for name, read in readers.items():
            features[name][start : span.stop] = read(batch.get(name, [None] * len(span)))
    return Finite({"index": np.arange(size, dtype=np.int32), "features": features})


def _rows(dataset: Any, indices: Sequence[int]) -> dict[str, list]:
    """By column."""
    if isinstance(dataset, Mapping):
        batch = {name: [column[i] for i in indices] for name, column in dataset.items()}
    elif hasattr(dataset, "column_names"):
        batch = dataset[indices]
    else:
        rows = [x if isinstance(x := dataset[i], Mapping) else {"prompt": x} for i in indices]
        names = dict.fromkeys(name for row in rows for name in row)
        batch = {name: [row.get(name) for row in rows] for name in names}
    return {name: list(map(_plain, values)) for name, values in batch.items()}


def _plain(value: Any) -> Any:
    """Arrays and tensors become lists or numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _check_named(name: str, values: list) -> None:
    if _reader(name, values) is None:
        raise TypeError(f"the column {name!r} has neither text nor numbers")
    if len(shapes := _shapes(values)) > 1 and None not in shapes:
        raise ValueError(f"the column {name!r} must have vectors of one length, got {shapes}")


def _reader(name: str, values: list) -> Reader | None:
    if len(shapes := _shapes(values)) == 1 and (shape := shapes.pop()) is not None:
        return lambda values: _numbers(values, shape)
    if any(map(_text, values)):
        buckets = _PROMPT_BUCKETS if name == "prompt" else _OTHER_BUCKETS
        return lambda values: _counts(list(map(_text, values)), buckets)
    return None


def _shapes(values: list) -> set[tuple[int, ...] | None]:
    """Of those that are not missing."""
    return {_shape(value) for value in values if value is not None and value != []}


def _shape(value: Any) -> tuple[int, ...] | None:
    """That of a number or of a list of numbers."""
    if isinstance(value, list | tuple) and set(map(type, value)) <= {float, int, bool, type(None)}:
        return (len(value),)
    return () if isinstance(value, numbers.Real) else None


def _numbers(values: list, shape: tuple[int, ...]) -> np.ndarray:
    """What is missing or of another shape is NaN, which a model takes for the mean."""
    missing = np.full(shape, np.nan)
    rows = np.array([x if _shape(x) == shape else missing for x in values], np.float64)
    return rows.clip(-1e15, 1e15).astype(np.float32).reshape(len(values), -1)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "\n".join(_strings(value))


def _strings(value: Any, is_message: bool = False) -> Iterator[str]:
    """Of a chat's messages, only what they say."""
    if isinstance(value, Mapping):
        is_message |= value.keys() >= {"role", "content"}
        labels = ("role", "type") if is_message else ()
        yield from _strings([x for key, x in value.items() if key not in labels], is_message)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item, is_message)
    elif isinstance(value, str | numbers.Real):
        yield str(value)


def _counts(texts: list[str], num_buckets: int) -> np.ndarray:
    """Each as 16 log(1 + count), in a byte."""
    encoded = [text.encode(errors="replace") for text in texts]
    lengths = np.array(list(map(len, encoded)))
    rows = np.repeat(np.arange(len(texts)), lengths.clip(max=_LONGEST))
    letters = np.frombuffer(b"".join(x[:_LONGEST] for x in encoded), np.uint8).astype(np.uint32)
    before = np.where(np.diff(rows, prepend=-1), 0, np.roll(letters, 1))
    buckets = ((256 * before + letters) * np.uint32(0x9E3779B1) >> 16) % num_buckets

    def histogram(labels: np.ndarray, width: int) -> np.ndarray:
        return np.bincount(rows * width + labels, minlength=len(texts) * width).reshape(-1, width)

    kinds, pairs = histogram(_KIND_OF_BYTE[letters], len(_KINDS)), histogram(buckets, num_buckets)
    return (
        (16 * np.log1p(np.column_stack([lengths, kinds, pairs])))
        .round()
        .clip(max=255)
        .astype(np.uint8)
    )

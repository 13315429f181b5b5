"""Turns a dataset of prompts into a space, with features that say how hard each may be."""

import itertools
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from typing import Any

import numpy as np

from plrjax import Finite
from plrjax._core import checks

_ROWS_AT_ONCE, _BYTES_AT_ONCE, _NUM_PROBES = 512, 2**16, 128
_LONGEST_KEPT = 64  # Bytes. A shared text this short hardly blurs the counts, and stays in.
_WIDEST_GAP, _SMALLEST_CLUSTER = 3, 16  # A cluster's widest gap in counts; its fewest rows.
_PROMPT_BUCKETS, _OTHER_BUCKETS = 64, 16
_KINDS = r"\d", "[a-z]", "[A-Z]", " ", "\n", r"[-+*/=^<>\\]", r"[][(){}]", "(?s)."
_KIND_OF_BYTE = np.array(
    [[bool(re.match(kind, chr(byte))) for kind in _KINDS].index(True) for byte in range(256)]
)

Reader = Callable[[list], np.ndarray]


def prompt_space(dataset: Any, columns: str | Sequence[str] | None = None) -> Finite:
    """Makes a space with one task for each row of a dataset, with features to predict success.

    The features of a text are the logarithms of counts: of its bytes, of its digits, letters,
    spaces, lines, operators and brackets, and of its pairs of letters, hashed. The whole text is
    counted, except for a long passage that many rows share, such as a system prompt. A chat, or
    other nested data, counts as the text within it. Numbers, and vectors of one length such as
    embeddings, are used as they are. Images, sound and bytes are left out.

    >>> space = prompt_space({"prompt": ["1+1=", "12+34="], "grade": [1, 2]})
    >>> len(space), space.levels["features"]["grade"].tolist()
    (2, [[1.0], [2.0]])

    Args:
        dataset: A Hugging Face ``Dataset``, a pandas, Polars or Arrow table, a dict of columns, or
            a sequence of rows or of prompts. Rows are numbered by position, whatever their labels.
            The kind of each column is inferred from 128 rows, spread over the dataset.
        columns: The name or names of the columns to use. ``None`` uses all.

    Returns:
        A ``Finite`` space. A level has its row's ``index``, and as ``features`` a vector for each
        column, by the column's name.
    """
    if isinstance(dataset, str | Set) or not hasattr(dataset, "__len__"):
        raise TypeError(
            "dataset must be a Dataset, a dict of columns or a list, since a curriculum draws its "
            f"rows in any order; got {type(dataset).__name__}"
        )
    if isinstance(dataset, Mapping) and any(hasattr(x, "column_names") for x in dataset.values()):
        raise TypeError(f"dataset has the splits {list(dataset)}; give one of them")
    dataset = _by_position(dataset)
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

    parts: dict[str, list[np.ndarray]] = {name: [] for name in readers}
    for start in range(0, size if readers else 0, _ROWS_AT_ONCE):
        span = range(size)[start : start + _ROWS_AT_ONCE]
        batch = _rows(dataset, span)
        for name, read in readers.items():
            parts[name].append(read(batch.get(name, [None] * len(span))))
    features = {name: np.concatenate(parts.pop(name)) for name in readers}
    features |= {name: _as_bytes(x) for name, x in features.items() if x.dtype.kind == "u"}
    return Finite({"index": np.arange(size, dtype=np.int32), "features": features})


def _by_position(dataset: Any) -> Any:
    """Returns a Hugging Face ``Dataset``, a dict of columns or a sequence, with rows 0, 1, ..."""
    if hasattr(dataset, "with_format"):  # Its format may make a table of each batch.
        if (old := dataset.format)["type"] == "custom":
            return dataset
        return dataset.with_format(None, old["columns"], old["output_all_columns"])
    if isinstance(dataset, Mapping):
        return {name: _column(f"the column {name!r}", x) for name, x in dataset.items()}
    names = getattr(getattr(dataset, "dtype", None), "names", None)  # Of a structured array.
    for attribute in ("column_names", "columns"):  # Arrow; pandas and Polars.
        names = getattr(dataset, attribute, None) if names is None else names
    if names is None:
        return _column("dataset", dataset)
    if len(set(names)) < len(names):
        raise ValueError(f"dataset has two columns of one name, among {list(names)}")
    return _by_position({str(name): dataset[name] for name in names})


def _column(label: str, values: Any) -> Any:
    """Returns values that an integer indexes by position, with ``None`` for a missing one."""
    if isinstance(values, str | Set) or not hasattr(values, "__len__"):
        raise TypeError(f"{label} must have a value for each row, got {type(values).__name__}")
    if hasattr(values, "iloc"):  # pandas would index by label.
        return values.to_numpy(object, na_value=None)
    if hasattr(values, "to_pylist"):  # Arrow would give scalars of its own.
        return values.to_pylist()
    values = values.values() if isinstance(values, Mapping) else values
    return list(values) if isinstance(values, ValuesView) else values


def _rows(dataset: Any, indices: Sequence[int]) -> dict[str, list]:
    """Returns these rows, by column."""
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
    """Converts arrays, tensors and Polars' nested series to lists or numbers."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.to_list() if hasattr(value, "to_list") else value


def _check_named(name: str, values: list) -> None:
    """Checks that a column which the user asked for by name can be turned into features."""
    if _reader(name, values) is None:
        raise TypeError(f"the column {name!r} has neither text nor numbers")
    if len(shapes := _shapes(values)) > 1 and None not in shapes:
        raise ValueError(f"the column {name!r} must have vectors of one length, got {shapes}")


def _reader(name: str, values: list) -> Reader | None:
    """Returns a function from a column's values to features, or ``None`` if it has no use."""
    if len(shapes := _shapes(values)) == 1 and (shape := shapes.pop()) is not None:
        return lambda values: _numbers(values, shape)
    if any(map(_text, values)):
        buckets = _PROMPT_BUCKETS if name == "prompt" else _OTHER_BUCKETS
        return lambda values: _counts(list(map(_text, values)), buckets)
    return None


def _shapes(values: list) -> set[tuple[int, ...] | None]:
    """Returns the shapes of the values that are not missing."""
    return {_shape(value) for value in values if value is not None and value != []}


def _shape(value: Any) -> tuple[int, ...] | None:
    """Returns the shape of a number or of a list of numbers, and otherwise ``None``."""
    if isinstance(value, list | tuple) and set(map(type, value)) <= {float, int, bool, type(None)}:
        return (len(value),)
    return () if isinstance(value, numbers.Real) else None


def _numbers(values: list, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a float matrix. A missing or misshapen value is NaN, which models read as a mean."""
    missing = np.full(shape, np.nan)
    rows = np.array([x if _shape(x) == shape else missing for x in values], np.float64)
    return rows.clip(-1e15, 1e15).astype(np.float32).reshape(len(values), -1)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "\n".join(_strings(value))


def _strings(value: Any, is_message: bool = False) -> Iterator[str]:
    """Yields the text within a value. A chat's roles are left out."""
    if isinstance(value, Mapping):
        is_message |= value.keys() >= {"role", "content"}
        labels = ("role", "type") if is_message else ()
        yield from _strings([x for key, x in value.items() if key not in labels], is_message)
    elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        for item in value:
            yield from _strings(item, is_message)
    elif isinstance(value, str | numbers.Real) and value == value:  # NaN is a missing text.
        yield str(value)


def _counts(texts: list[str], num_buckets: int) -> np.ndarray:
    """Returns for each text its length, its bytes of each kind, and its pairs in each bucket."""
    encoded = [text.encode(errors="replace") for text in texts]
    lengths = np.array(list(map(len, encoded)))
    starts = np.flatnonzero(np.diff(lengths.cumsum() // _BYTES_AT_ONCE)) + 1
    spans = itertools.pairwise([0, *starts, len(texts)])
    histograms = np.concatenate([_histograms(encoded[a:b], num_buckets) for a, b in spans])
    return np.column_stack([lengths, histograms]).astype(np.min_scalar_type(lengths.max()))


def _histograms(texts: list[bytes], num_buckets: int) -> np.ndarray:
    lengths = np.array(list(map(len, texts)))
    rows = np.repeat(np.arange(len(texts)), lengths)
    letters = np.frombuffer(b"".join(texts), np.uint8).astype(np.uint32)
    before = np.roll(letters, 1)
    before[(lengths.cumsum() - lengths)[lengths > 0]] = 0
    buckets = ((256 * before + letters) * np.uint32(0x9E3779B1) >> 16) % num_buckets

    def histogram(labels: np.ndarray, width: int) -> np.ndarray:
        return np.bincount(rows * width + labels, minlength=len(texts) * width).reshape(-1, width)

    kinds = histogram(_KIND_OF_BYTE[letters], len(_KINDS))
    return np.hstack([kinds, histogram(buckets, num_buckets)])


def _as_bytes(counts: np.ndarray) -> np.ndarray:
    """Returns the logarithm of each count, less what a long shared text adds to the count.

    If different rows share different texts, further features say what each row's shared text added.
    """
    lengths = np.sort(counts[:, 0])[: len(counts) - len(counts) // 16]  # The longest are left out.
    if np.diff(lengths, prepend=0).max() <= _LONGEST_KEPT:
        return _logarithms(counts)
    shared = np.stack([_floors(column) for column in counts.T], axis=1)
    own, extra = _logarithms(counts - shared), _logarithms(shared - shared.min(axis=0))
    return np.hstack([own, extra]) if extra.any() else own


def _logarithms(counts: np.ndarray) -> np.ndarray:
    """Returns 16 log(1 + count), in a byte."""
    table = 16 * np.log1p(np.arange(int(counts.max()) + 1))
    return table.round().clip(max=255).astype(np.uint8)[counts]


def _floors(counts: np.ndarray) -> np.ndarray:
    """Returns for each row the lowest count in its cluster of rows.

    A shared text adds the same to the count of each row that has it, wherever it stands in the row.
    So the rows with one system prompt form a cluster, and its floor is what they have in common.
    """
    frequencies = np.bincount(counts)
    values = np.flatnonzero(frequencies)
    starts = np.flatnonzero(np.diff(values) > _WIDEST_GAP) + 1
    sizes = np.add.reduceat(frequencies[values], starts)
    floors = [values[0]]
    for start in starts[sizes >= _SMALLEST_CLUSTER]:
        before, gap = values[start - 1], values[start] - values[start - 1]
        if 2 * gap > before - floors[-1]:  # A smaller gap lies in the last cluster's own tail.
            floors.append(values[start])
    return np.array(floors, counts.dtype)[np.searchsorted(floors, counts, "right") - 1]

"""The report's HTML, which is built as a tree so that no text can become markup."""

import base64
import math
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from plrjax.runs.reporting import verdicts
from plrjax.runs.reporting.curves import MAX_CURVES
from plrjax.runs.reporting.estimates import MIN_SEEDS, NUM_RESAMPLES
from plrjax.runs.reporting.measures import TITLES, number
from plrjax.runs.reporting.variants import MEASURES, left_out

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
  max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
p, ul { max-width: 50rem }
.table { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .6rem; text-align: right; vertical-align: top; overflow-wrap: normal;
  border-bottom: 1px solid #e4e4e4 }
th { vertical-align: bottom }
td { white-space: nowrap }
.name { text-align: left; white-space: normal; min-width: 14rem; overflow-wrap: anywhere }
small { display: block; color: #595959 }
figure { margin: 1.5rem 0 }
figcaption { font-weight: 600 }
img { max-width: 100% }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_METHOD = (
    "A verdict compares means over seeds. Its intervals are wide enough that all of them together "
    "hold in 95% of experiments. Each figure in a table is the interquartile mean over seeds, and "
    f"from {MIN_SEEDS} seeds up has a 95% interval: Student's t times the standard error over "
    f"{NUM_RESAMPLES:,} bootstrap resamples. "
    "Finished runs that differ only in their seeds are pooled. Steps include scouted ones. Time "
    "leaves out compiling, and is that of all the agents that a run trained at once."
)


class Picture(NamedTuple):
    caption: str
    file: str
    png: bytes


class Section(NamedTuple):
    """The part of the page for runs that were evaluated on the same levels.

    Attributes:
        results: The comparison's numbers, as in ``report.json``.
        shown: The measures whose final values the table shows.
        curves: The pictures of the learning curves.
        taught: The pictures of what each curriculum taught.
    """

    results: dict[str, Any]
    shown: list[str]
    curves: list[Picture]
    taught: list[Picture]


def render(sections: list[Section]) -> str:
    root = Element("html", lang="en")
    head, body = SubElement(root, "head"), SubElement(root, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _add(head, "title", "plrjax report")
    _add(head, "style", _STYLE)
    _add(body, "h1", "plrjax report")
    for section in sections:
        _add(body, "h2", section.results["title"])
        heading, *lines = verdicts.summary(section.results)
        _add(body, "h3", heading)
        items = SubElement(body, "ul")
        for line in lines:
            _add(items, "li", line)
        _table(SubElement(body, "div", {"class": "table"}), section.results, section.shown)
        if len(section.results["rows"]) > MAX_CURVES:
            _add(body, "p", f"The pictures show the first {MAX_CURVES} rows.")
        _pictures(body, "Learning curves", section.curves)
        _pictures(body, "What each curriculum taught", section.taught)
    _add(body, "h2", "Method")
    _add(body, "p", _METHOD)
    return "<!doctype html>\n" + tostring(root, encoding="unicode", method="html") + "\n"


def _add(parent: Element, tag: str, text: str, attributes: dict[str, str] | None = None) -> Element:
    child = SubElement(parent, tag, attributes or {})
    child.text = text
    return child


def _table(parent: Element, results: dict[str, Any], shown: list[str]) -> None:
    table = SubElement(parent, "table")
    top, body = SubElement(SubElement(table, "thead"), "tr"), SubElement(table, "tbody")
    _add(top, "th", "run", {"class": "name"})
    equal = f"{TITLES[results['measure']]} at {results['equal_steps']:,.0f} steps"
    for heading in ("seeds", "steps", "time", equal, *(f"final {MEASURES[x]}" for x in shown)):
        _add(top, "th", heading)
    for i, row in enumerate(results["rows"], 1):
        line = SubElement(body, "tr")
        name = _add(line, "td", f"{i}. {row['name']}", {"class": "name"})
        notes = [f"{option} = {value}" for option, value in row["options"].items()]
        notes += [left_out(row["num_rejected"])] * bool(row["num_rejected"])
        _add(name, "small", "; ".join(notes + ["not finished"] * (not row["is_finished"])))
        for text, detail in _cells(row, results["measure"], shown):
            _add(_add(line, "td", text), "small", detail)


def _cells(row: dict[str, Any], measure: str, shown: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the text and the small print of each cell in a row, after the run's name."""
    yield str(len(row["seeds"])), ""
    yield f"{row['env_steps']:,.0f}", ""
    yield f"{row['seconds']:,.1f} s", f"{row['agents_at_once']:,} at once"
    finals = [(name, row["final"][name]) for name in shown]
    for name, x in ((measure, row["measure_at_equal_steps"]), *finals):
        value, low, high = (number(x[end], name) for end in ("value", "low", "high"))
        interval = "" if math.isnan(x["low"]) else f"{low} to {high}"
        yield value, interval


def _pictures(parent: Element, heading: str, pictures: list[Picture]) -> None:
    _add(parent, "h3", heading)
    for picture in pictures:
        figure = SubElement(parent, "figure")
        _add(_add(figure, "figcaption", picture.caption), "small", f"{picture.file}.png and .pdf")
        source = "data:image/png;base64," + base64.b64encode(picture.png).decode()
        SubElement(figure, "img", src=source, alt=picture.caption)

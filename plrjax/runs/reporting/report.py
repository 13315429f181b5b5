"""Writes a report's folder: the page, its figures, and its numbers."""

import contextlib
import io
import json
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from plrjax._core import checks
from plrjax._core.errors import ConfigError, refusing
from plrjax.runs.options import dotted, sweeps
from plrjax.runs.reporting import figures, page, sheet, verdicts
from plrjax.runs.reporting.curves import MAX_CURVES
from plrjax.runs.reporting.estimates import Estimate
from plrjax.runs.reporting.measures import TITLES
from plrjax.runs.reporting.variants import MEASURES, Comparison, Variant, compare
from plrjax.runs.storage import logs
from plrjax.runs.storage.outputs import Outputs
from plrjax.saving import files
from plrjax.saving.files import PathName

FORMAT_VERSION = 1
_PAGE, _NUMBERS = "index.html", "report.json"
_FILES = re.compile(r"index\.html|report\.json|task-\d+-(steps|time|taught-\d+)\.(png|pdf)")
_LEFTOVERS = re.compile(f"({_FILES.pattern}){re.escape(files.PARTIAL)}")  # Of a killed report.


def report(
    run_folders: PathName | Sequence[PathName],
    out: PathName = "report",
    *,
    measure: str = "auto",
    baseline: str = "",
) -> Path:
    """Writes an HTML page that compares runs, finished or not, and gives a verdict on each.

    The page needs no other file. Beside it are its figures as PNG and PDF, and its tables as
    ``report.json``.

    Args:
        run_folders: One run's folder, or several. A sweep's folder stands for all its runs.
        out: A new or empty folder, or that of an earlier report, which is replaced. A file that the
            report did not write, or that has been changed, is never replaced.
        measure: What to rank the runs by: ``"success"``, ``"return"``, or either with
            ``"worst_decile_"`` before it. ``"auto"`` follows the runs' own option of this name.
        baseline: What to compare the runs with: a run's folder, its name in the report, or its
            curriculum. By default it is the best run under ``uniform``, or else the first run.

    Returns:
        The path of the page, ``index.html`` in ``out``.

    Raises:
        ConfigError: If a run folder or ``out`` cannot be used.
    """
    if not (folders := files.listed(run_folders)):
        raise ConfigError("a report needs at least one run folder")
    with refusing():
        checks.one_of("measure", measure := dotted.tidy(measure), ("auto", *TITLES))
    path, contents = files.local(out), dict[str, bytes]()
    names = set(os.listdir(path)) if path.is_dir() else set()
    partials = set(filter(_LEFTOVERS.fullmatch, names))
    visible = {name for name in names - partials if not name.startswith(".")}
    outputs = Outputs(path, "report", _earlier_files(path) if visible else ())
    outputs.check(filter(_FILES.fullmatch, names))
    comparisons = compare(list(map(files.local, folders)), measure)
    verdicts.check_baseline(comparisons, baseline)
    sections = [_section(i, each, baseline, contents) for i, each in enumerate(comparisons, 1)]
    contents[_PAGE] = page.render(sections).encode(errors="replace")
    numbers = {
        "format_version": FORMAT_VERSION,
        "files": [_NUMBERS, *contents],
        "comparisons": [section.results for section in sections],
    }
    outputs.write({_NUMBERS: logs.to_json(numbers, indent=2).encode()} | contents)
    for name in partials:
        (path / name).unlink(missing_ok=True)
    return path / _PAGE


def verdict_of(page_path: Path) -> str:
    """Returns the verdicts of the report whose page this is, as text for a terminal."""
    lines = []
    for results in json.loads(page_path.with_name(_NUMBERS).read_bytes())["comparisons"]:
        heading, *rest = verdicts.summary(results)
        lines += ["", results["title"], f"{heading}:", *(f"- {line}" for line in rest)]
    return "\n".join(lines)


def _earlier_files(path: Path) -> set[str]:
    """Returns the files that an earlier report in this folder lists, or raises if it has none."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        numbers = json.loads((path / _NUMBERS).read_bytes())
        if "comparisons" in numbers:
            return {_NUMBERS, *filter(_FILES.fullmatch, numbers["files"])}
    raise ConfigError(f"{path} exists and is neither empty nor a report; choose another folder")


def _section(
    number: int, comparison: Comparison, baseline: str, contents: dict[str, bytes]
) -> page.Section:
    """Draws one comparison's figures, adds their files to ``contents``, and returns its section."""

    def picture(caption: str, name: str, figure: Any) -> page.Picture:
        name = f"task-{number}-{name}"
        for suffix in ("png", "pdf"):
            data = io.BytesIO()
            with warnings.catch_warnings():  # The table has the name, whatever the font lacks.
                warnings.filterwarnings("ignore", "Glyph .* missing")
                figure.savefig(data, format=suffix, dpi=130)
            contents[f"{name}.{suffix}"] = data.getvalue()
        return page.Picture(caption, name, contents[f"{name}.png"])

    curves = [
        picture("Against environment steps", "steps", figures.curves(comparison, "env_steps")),
        picture("Against time", "time", figures.curves(comparison, "seconds")),
    ]
    taught = [
        picture(f"{i}. {variant.name}", f"taught-{i}", sheet.level_figure(*variant.sources[0]))
        for i, variant in enumerate(comparison.variants[:MAX_CURVES], 1)
    ]
    return page.Section(_results(comparison, baseline), comparison.shown, curves, taught)


def _results(comparison: Comparison, baseline: str) -> dict[str, Any]:
    """Returns one comparison's numbers, as ``report.json`` has them."""

    def plain(estimate: Estimate) -> dict[str, float]:
        return {name: float(x) for name, x in estimate._asdict().items()}

    def at_equal_steps(variant: Variant, measure: str) -> dict[str, float]:
        return plain(variant.at(f"eval/{measure}", "env_steps", comparison.steps))

    rows = [
        {
            "name": variant.name,
            "folders": [str(run.folder) for run, _ in variant.sources],
            "options": {"curriculum": variant.options["curriculum"]} | options,
            "is_finished": variant.is_finished,
            "num_rejected": variant.num_rejected,
            "seeds": sorted(variant.curves),
            "env_steps": round(variant.reach("env_steps")),
            "seconds": variant.reach("seconds"),
            "agents_at_once": sweeps.num_replicas(variant.sources[0].run.config),
            "success_at_equal_steps": at_equal_steps(variant, "success"),
            "measure_at_equal_steps": at_equal_steps(variant, comparison.judging.measure),
            "final": {name: plain(variant.final(name)) for name in MEASURES},
            "verdict": verdict,
        }
        for variant, options, verdict in zip(
            comparison.variants,
            comparison.differences(),
            verdicts.verdicts(comparison, baseline),
            strict=True,
        )
    ]
    return {
        "title": comparison.title,
        "measure": comparison.judging.measure,
        "equal_steps": round(comparison.steps),
        "rows": rows,
    }

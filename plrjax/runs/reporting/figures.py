"""A comparison's learning curves."""

import textwrap
from typing import Any

from plrjax.runs.reporting.curves import MAX_CURVES, new_figure, style_against_steps
from plrjax.runs.reporting.variants import MEASURES, Comparison


def curves(comparison: Comparison, axis_name: str) -> Any:
    """Draws a panel for each measure, against ``env_steps`` or ``seconds``.

    The curves are numbered and named as the rows of the report's table are.
    """
    shown = comparison.variants[:MAX_CURVES]
    figure = new_figure(11, 3.4 + 0.2 * -(-len(shown) // 2))
    panels = comparison.shown
    for axis, measure in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for i, variant in enumerate(shown):
            points = variant.points(axis_name)
            middle, low, high = variant.at(measure, axis_name, points)
            label = f"{i + 1}. {textwrap.fill(variant.name, 75, max_lines=2, placeholder='…')}"
            axis.plot(points, middle, f"C{i}-o", label=label, linewidth=2.2, markevery=[-1], ms=4)
            for seed in variant.by_seed(measure, axis_name, points):
                axis.plot(points, seed, color=f"C{i}", linewidth=0.6, alpha=0.45, zorder=1)
            axis.fill_between(points, low, high, color=f"C{i}", alpha=0.12, linewidth=0)
        style_against_steps(axis, MEASURES[measure])
        if axis_name == "seconds":
            axis.set_xlabel("seconds of training")
            axis.xaxis.set_major_formatter("{x:,.10g}")
        if "success" in measure:
            axis.set_ylim(-0.02, 1.02)
    figure.axes[0].set_ylabel("interquartile mean, 95% interval,\nand each seed")
    legend = figure.legend(
        *axis.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=9)
    return figure

"""The charts of the HTML report. Each is an SVG in a data URL, because an SVG shown as an image cannot run scripts."""

from __future__ import annotations

import base64
import io
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mdh_assets.hub.lineage.graph import Lineage

_CURRENT_COLOUR, _EARLIER_COLOUR, _FAILED_COLOUR = "#3b4cca", "#a9b0c3", "#c8372d"
_SIDE_COLOURS = (_CURRENT_COLOUR, _EARLIER_COLOUR)
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _EARLIER_COLOUR,
}
_MOST_LABELS, _MOST_IN_A_LAYER = 6, 6


class _Chart:
    def __init__(self, figure: Figure) -> None:
        self.axes: Any = figure.subplots()
        self.url = ""


@contextmanager
def _drawing(width: float = 4, height: float = 1.9) -> Iterator[_Chart]:
    """Yield a chart to draw on. Its `url` is set when the block ends."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A glyph that Matplotlib's font lacks does no harm, because the browser draws the text in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, image = Figure((width, height), layout="constrained"), io.BytesIO()
        chart = _Chart(figure)
        yield chart
        figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    chart.url = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _shorten(text: str, length: int) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= length else f"{text[: length - 1]}…"


def over_time(labels: Sequence[str], values: Sequence[float], bad: Sequence[bool], percent: bool = False) -> str:
    """Return a bar chart of the values in order, with the `bad` ones in red. With `percent`, the values are shares."""
    with _drawing() as chart:
        chart.axes.bar(
            range(len(values)), values, 0.6, color=[_FAILED_COLOUR if failed else _CURRENT_COLOUR for failed in bad]
        )
        ticks = range(len(labels) - 1, -1, -(len(labels) // 6 + 1))
        chart.axes.set_xticks(ticks, [labels[tick] for tick in ticks])
        chart.axes.set_xlim(min(len(values) - 5, 0) - 0.6, len(values) - 0.4)
        chart.axes.set_ylim(0, max(values, default=0) * 1.1 or 0.01)
        chart.axes.yaxis.set_major_locator(MaxNLocator(4, integer=not percent))
        chart.axes.yaxis.set_major_formatter(PercentFormatter(1) if percent else "{x:,.0f}")
    return chart.url


def distribution(sides: Mapping[str, Mapping[str, Any]]) -> str | None:
    """Return a chart of one column in one or two versions, or None if it has neither labels nor numbers.

    `sides` holds the column's summary by the label of the version, with the newest first.
    """
    newest = next(iter(sides.values()))
    is_numeric = isinstance(newest["p50"], int | float)
    if newest["labels"] and not (is_numeric and len(newest["labels"]) > _MOST_LABELS):
        return _label_bars(sides)
    return _box_plots(sides) if is_numeric else None


def _label_bars(sides: Mapping[str, Mapping[str, Any]]) -> str:
    shares = defaultdict[str, float](float)
    for side in sides.values():
        for label, share in (side["labels"] or {}).items():
            shares[label] += share
    labels = sorted(shares, key=lambda label: -shares[label])[:_MOST_LABELS]
    with _drawing() as chart:
        for offset, (side, colour) in enumerate(zip(sides.values(), _SIDE_COLOURS, strict=False)):
            widths = [(side["labels"] or {}).get(label, 0) for label in labels]
            chart.axes.barh([at + 0.4 * offset for at in range(len(labels))], widths, 0.38, color=colour)
        middle = 0.2 * (len(sides) - 1)
        chart.axes.set_yticks([at + middle for at in range(len(labels))], [_shorten(label, 18) for label in labels])
        chart.axes.invert_yaxis()
        chart.axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return chart.url


def _box_plots(sides: Mapping[str, Mapping[str, Any]]) -> str:
    percentiles = {"whislo": "p05", "q1": "p25", "med": "p50", "q3": "p75", "whishi": "p95"}
    boxes = [
        {"label": label} | {part: side[percentile] for part, percentile in percentiles.items()}
        for label, side in sides.items()
        if isinstance(side["p50"], int | float)
    ]
    style = {"showfliers": False, "patch_artist": True, "widths": 0.55, "medianprops": {"color": "white"}}
    with _drawing(height=1.2) as chart:
        drawn = chart.axes.bxp(boxes, orientation="horizontal", **style)["boxes"]
        for box, colour in zip(drawn, _SIDE_COLOURS, strict=False):
            box.set(facecolor=colour, edgecolor=colour)
        chart.axes.invert_yaxis()
    return chart.url


def graph(lineage: Lineage) -> str:
    """Return a drawing of the lineage from left to right, with each node one layer to the right of its last input.

    A layer with too many nodes shows only the newest.
    """
    parents = defaultdict(list)
    for source, target in lineage.edges:
        parents[target].append(source)
    depth: dict[str, int] = {}

    def layer(node: str) -> int:
        if node not in depth:
            # The graph can have a cycle, through a run that changed nothing. This first value ends the recursion.
            depth[node] = 0
            depth[node] = max((layer(parent) + 1 for parent in parents[node]), default=0)
        return depth[node]

    layers = defaultdict(list)
    for node in lineage.nodes:
        layers[layer(node)].append(node)
    positions = {}
    tallest = min(max(map(len, layers.values())), _MOST_IN_A_LAYER)
    with _drawing(2.3 * len(layers), 0.6 * tallest + 0.4) as chart:
        for x, nodes in layers.items():
            shown = sorted(nodes, key=lambda node: node == lineage.root)[-_MOST_IN_A_LAYER:]
            for y, node in enumerate(shown):
                positions[node] = (x, y - (len(shown) - 1) / 2)
                facts, is_root = lineage.nodes[node], node == lineage.root
                name = facts["name"].rpartition("/")[2] if facts["kind"] == "file" else facts["name"]
                box = {
                    "boxstyle": "round,pad=0.5",
                    "facecolor": _CURRENT_COLOUR if is_root else "#eef0f8",
                    "edgecolor": "none",
                }
                chart.axes.text(
                    *positions[node],
                    _shorten(name, 30),
                    ha="center",
                    va="center",
                    size=8,
                    bbox=box,
                    color="white" if is_root else "black",
                )
            if len(nodes) > len(shown):
                chart.axes.text(x, tallest / 2, f"and {len(nodes) - len(shown):,} more", ha="center", size=8)
        for source, target in lineage.edges:
            if source in positions and target in positions:
                (x1, y1), (x2, y2) = positions[source], positions[target]
                chart.axes.annotate(
                    "", (x2 - 0.42, y2), (x1, y1), zorder=0, arrowprops={"arrowstyle": "->", "color": _EARLIER_COLOUR}
                )
        chart.axes.set(xlim=(-0.5, len(layers) - 0.5), ylim=(tallest / 2 + 0.1, -tallest / 2))
        chart.axes.axis("off")
    return chart.url

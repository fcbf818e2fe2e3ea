"""Small SVG charts for notebooks. All text passes through `_text`, and none is put in an attribute."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_WIDTH = 760
_LEFT = 70
_PLOT_HEIGHT = 220
_COLOURS = ("#2563c9", "#0e8a7d", "#7a4fc4", "#b8560f")


class Drawing(NamedTuple):
    elements: list[str]
    width: float
    height: float


def _escaped(text: str) -> str:
    """XML has no way to write a control character."""
    return escape("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text))


def _text(x: float, y: float, text: str, anchor: str = "start", style: str = 'fill="#1f2933"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{_escaped(text)}</text>'


def _box(x: float, y: float, width: float, height: float, opacity: float, tip: str) -> str:
    frame = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="2"'
    return f'<rect {frame} fill="{_COLOURS[0]}" fill-opacity="{opacity:.2f}"><title>{_escaped(tip)}</title></rect>'


def _clipped(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"


def lines(labels: Sequence[str], series: dict[str, list[int]]) -> Drawing:
    """Draws counts over time, from zero up."""
    highest = max(4, *(max(values) for values in series.values()))
    power = 10 ** (len(str(highest // 4)) - 1)
    step = -(-highest // (4 * power)) * power
    right, bottom = _WIDTH - 140, _PLOT_HEIGHT + 10
    pitch = (right - _LEFT) / max(len(labels) - 1, 1)
    elements = []
    for tick in range(5):
        y = bottom - _PLOT_HEIGHT * tick / 4
        elements += [
            f'<path d="M{_LEFT} {y:.1f}H{right}" stroke="#e4e7eb"/>',
            _text(_LEFT - 8, y + 4, f"{tick * step:,}", "end"),
        ]
    for at in range(0, len(labels), -(-len(labels) // 6)):
        elements.append(_text(_LEFT + at * pitch, bottom + 18, labels[at], "middle"))
    for index, (name, values) in enumerate(series.items()):
        points = " ".join(
            f"{_LEFT + at * pitch:.1f},{bottom - _PLOT_HEIGHT * value / (4 * step):.1f}"
            for at, value in enumerate(values)
        )
        # A repeated point with a round cap shows a series of one value.
        stroke = f'stroke="{_COLOURS[index]}" stroke-width="2.5" stroke-linecap="round"'
        elements.append(f'<polyline points="{points} {points.split()[-1]}" fill="none" {stroke}/>')
        elements.append(_text(right + 16, 20 + 18 * index, name, style=f'fill="{_COLOURS[index]}" font-weight="600"'))
    for at, label in enumerate(labels):
        tip = ", ".join([label, *(f"{name} {values[at]:,}" for name, values in series.items())])
        elements.append(_box(_LEFT + (at - 0.5) * pitch, 10, pitch, _PLOT_HEIGHT, 0, tip))
    return Drawing(elements, _WIDTH, bottom + 30)


def bars(rows: Sequence[tuple[str, float, str]]) -> Drawing:
    """Each row has a label, a length and the value as text."""
    longest = max(abs(value) for _, value, _ in rows) or 1
    left = 30 + 7 * min(max(len(label) for label, _, _ in rows), 36)
    elements = []
    for index, (label, value, shown) in enumerate(rows):
        y, length = 26 * index, (_WIDTH - 150 - left) * abs(value) / longest
        elements += [_text(left - 8, y + 15, _clipped(label, 36), "end"), _box(left, y, length, 20, 1, label)]
        elements.append(_text(left + length + 8, y + 15, shown))
    return Drawing(elements, _WIDTH, 26 * len(rows))


def heat_map(rows: dict[str, dict[int, float | None]]) -> Drawing:
    """Each row has a share for some of the numbered columns."""
    columns = sorted({column for row in rows.values() for column in row})
    hottest = max([share for row in rows.values() for share in row.values() if share and share < 1] or [1.0])
    elements = [_text(137 + 54 * at, 14, str(column), "middle") for at, column in enumerate(columns)]
    for index, (label, row) in enumerate(rows.items()):
        y = 22 + 26 * index
        elements.append(_text(100, y + 16, label, "end"))
        for column, share in row.items():
            x, heat = 111 + 54 * columns.index(column), min(0.8 * (share or 0) / hottest, 1)
            shown = "-" if share is None else f"{share:.1%}"
            elements.append(_box(x, y, 52, 24, 0.05 + 0.95 * heat, f"{label}, {column}: {shown}"))
            elements.append(_text(x + 26, y + 16, shown, "middle", f'fill="{"#ffffff" if heat > 0.7 else "#1f2933"}"'))
    return Drawing(elements, max(_WIDTH, 130 + 54 * len(columns)), 22 + 26 * len(rows))


def document(title: str, charts: Sequence[tuple[str, Drawing]]) -> str:
    """Puts charts below each other, each under its heading."""
    elements, y = [_text(16, 28, title, style='fill="#1f2933" font-size="16" font-weight="600"')], 46.0
    for heading, chart in charts:
        if heading:
            elements.append(_text(16, y + 12, heading, style='fill="#1f2933" font-weight="600"'))
            y += 22
        elements.append(f'<g transform="translate(0 {y:.1f})">{"".join(chart.elements)}</g>')
        y += chart.height + 14
    width = max([_WIDTH, *(chart.width for _, chart in charts)])
    frame = f'width="{width:.0f}" height="{y:.0f}" font-family="sans-serif" font-size="12"'
    background = '<rect width="100%" height="100%" fill="#ffffff"/>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>{background}{"".join(elements)}</svg>'

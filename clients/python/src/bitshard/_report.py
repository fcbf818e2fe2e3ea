"""A report's figures: as rows, as a DataFrame, and as a chart in a notebook."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

from ._charts import Drawing, document

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]
# The most groups that get a chart, and the most rows that a notebook shows.
_CHARTED_GROUPS = 12
_SHOWN_ROWS = 60


@dataclass(frozen=True)
class Report:
    """The answer of a report. Iterating it gives its rows.

    rows: each maps a column's name to its value. With `by`, they are the groups' rows, and begin with `group`.
    totals: the figures that are of the whole report, and of everybody.
    missing_keys: up to 100 keys that the report needed and counted as empty.
    warnings: the reasons to doubt the figures, missing keys included.
    """

    title: str
    rows: list[Row]
    totals: dict[str, Any]
    missing_keys: list[str]
    warnings: list[str]
    _draw: Callable[[list[Row]], Drawing] = field(repr=False, compare=False)
    # Whether each group has one row, so that one chart shows them all.
    _has_one_chart: bool = field(default=False, repr=False, compare=False)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def to_pandas(self) -> pandas.DataFrame:
        """Returns the rows, with dates as pandas' own. It needs `pip install 'bitshard[pandas]'`."""
        import pandas

        frame = pandas.DataFrame(self.rows)
        for name in {"date", "from_date", "to_date"} & set(frame.columns):
            frame[name] = pandas.to_datetime(frame[name])
        frame.attrs.update(self.totals)
        return frame

    def to_svg(self) -> str:
        groups: dict[Any, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(None if self._has_one_chart else row.get("group"), []).append(row)
        charts = [
            ("" if group is None else str(group), self._draw(rows))
            for group, rows in list(groups.items())[:_CHARTED_GROUPS]
        ]
        return document(self.title, charts)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Any) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(_shown(cell))}</{tag}>" for cell in cells) + "</tr>"

        notes = [f"Warning: {warning}" for warning in self.warnings]
        if len(self.rows) > _SHOWN_ROWS:
            notes.append(f"These are {_SHOWN_ROWS} of {len(self.rows)} rows. to_pandas() has all.")
        table = "".join(line("th", row) for row in self.rows[:1]) + "".join(
            line("td", row.values()) for row in self.rows[:_SHOWN_ROWS]
        )
        return f"<div>{self.to_svg()}<table>{table}</table>{''.join(f'<p>{escape(note)}</p>' for note in notes)}</div>"


def _shown(cell: Any) -> str:
    return "" if cell is None else f"{cell:.4f}" if isinstance(cell, float) else str(cell)

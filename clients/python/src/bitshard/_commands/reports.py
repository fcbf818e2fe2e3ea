"""The reports. A pattern names a key for each day, as "active:%F" does. A range includes both of its ends."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from typing import Any, Literal, TypedDict, Unpack

from .._api import Message, many, name_in, optional
from .._calls import Call, command
from .._charts import Drawing, bars, heat_map, lines
from .._errors import invalid
from .._report import Report, Row
from .numbers import number_in

# A date, or its text as YYYY-MM-DD. A datetime stands for its date.
Day = date | str
Period = Literal["day", "week", "month"]


class Groups(TypedDict, total=False):
    """filter: an expression of the only users to count. by: a glob of groups. limit: keeps the largest groups."""

    filter: str
    by: str
    limit: int


def _day(day: Day | None) -> str | None:
    return day.isoformat()[:10] if isinstance(day, date) else day


def _days(start: Day, end: Day, today: Day | None) -> dict[str, Any]:
    return {"from_date": _day(start), "to_date": _day(end), "today": _day(today)}


def _row(message: Message, names: str) -> Row:
    return {
        name: date.fromisoformat(getattr(message, name)) if name.endswith("date") else getattr(message, name)
        for name in names.split()
    }


def _report(
    name: str,
    title: str,
    fields: dict[str, Any],
    groups: Groups,
    rows: Callable[[Message], list[Row]],
    totals: str,
    draw: Callable[[list[Row]], Drawing],
) -> Call[Report]:
    by, limit = groups.get("by"), groups.get("limit")
    if unknown := groups.keys() - {"filter", "by", "limit"}:
        raise TypeError(f"unexpected arguments: {sorted(unknown)}")
    if limit is not None and by is None:
        raise invalid("limit needs by")
    if groups.get("filter") is not None:
        fields["filter"] = groups["filter"]

    def read(response: Message) -> Report:
        missing, count = (
            (response.explanation.missing_keys, 0)
            if name == "QueryCount"
            else (response.missing.keys, response.missing.count)
        )
        warnings = (
            [f"{count or len(missing)} keys are missing, and counted as empty, such as {missing[0]}"] if missing else []
        )
        if len(response.mixed_dictionaries) > 1:
            names = ", ".join(use.dictionary for use in response.mixed_dictionaries)
            warnings.append(f"keys of different dictionaries are combined, so unrelated users share offsets: {names}")
        warnings += getattr(response, "warnings", [])
        figures, listed = _row(response, totals), rows(response)
        if "sum" in figures:
            figures["sum"] = number_in(figures["sum"])
        if by is not None:
            figures["omitted_groups"] = response.omitted_groups
            listed = [{"group": name_in(group.group), **row} for group in response.groups for row in rows(group)]
            warnings += [
                f"in {name_in(group.group)!s}, {it}"
                for group in response.groups
                for it in getattr(group, "warnings", [])
            ]
        return Report(title, listed, figures, list(missing), warnings, draw, name in ("QueryCount", "NumberStats"))

    return Call(name, {**fields, "by": None if by is None else {"pattern": by, "limit": limit}}, read)


def _lines(label: str, names: str) -> Callable[[list[Row]], Drawing]:
    return lambda rows: lines(
        [str(row[label]) for row in rows], {name: [row[name] for row in rows] for name in names.split()}
    )


def _bars(label: str, value: str, style: str = ",") -> Callable[[list[Row]], Drawing]:
    return lambda rows: bars(
        [(str(row.get(label, value)), float(row[value]), format(row[value], style)) for row in rows]
    )


def _active_days(response: Message) -> list[Row]:
    return [
        {**_row(day, "date dau wau mau stickiness"), "is_partial": "" < response.partial_from <= day.date}
        for day in response.days
    ]


def _retained(response: Message) -> list[Row]:
    return [
        {
            **_row(cohort, "from_date size"),
            "period": period,
            "retained": retained,
            "share": retained / cohort.size if cohort.size else None,
            "is_partial": period + cohort.partial_periods >= len(cohort.retained),
        }
        for cohort in response.cohorts
        for period, retained in enumerate(cohort.retained)
    ]


def _cohorts(rows: list[Row]) -> Drawing:
    shares: dict[str, dict[int, float | None]] = {}
    for row in rows:
        shares.setdefault(str(row["from_date"]), {})[row["period"]] = row["share"]
    return heat_map(shares)


def _variants(response: Message) -> list[Row]:
    def compared(variant: Message) -> Row:
        names = {"difference": "value", "low": "low", "high": "high", "p_value": "p_value"}
        return {column: getattr(optional(variant, "difference"), name, None) for column, name in names.items()}

    return [
        {"variant": it.expression, **_row(it, "users conversions rate"), **compared(it)} for it in response.variants
    ]


class Commands:
    @command
    @staticmethod
    def count_by(expression: str, by: str, *, limit: int | None = None) -> Call[Report]:
        """Counts the members of an expression in each key that matches a glob, in one pass."""
        groups: Groups = {"by": by} if limit is None else {"by": by, "limit": limit}
        fields = {"expression": expression, "explain": True}
        return _report(
            "QueryCount",
            f"{expression}, by {by}",
            fields,
            groups,
            lambda it: [_row(it, "count")],
            "count",
            _bars("group", "count"),
        )

    @command
    @staticmethod
    def actives(
        pattern: str, start: Day, end: Day, *, today: Day | None = None, **groups: Unpack[Groups]
    ) -> Call[Report]:
        """Counts the daily, weekly and monthly active users. Days from `today`, by default UTC's, are partial."""
        fields = {"pattern": pattern, **_days(start, end, today)}
        return _report(
            "Actives", f"Active users: {pattern}", fields, groups, _active_days, "total", _lines("date", "mau wau dau")
        )

    @command
    @staticmethod
    def retention(
        pattern: str,
        start: Day,
        end: Day,
        *,
        period: Period = "day",
        cohort_pattern: str | None = None,
        first_seen: bool = False,
        first_seen_since: Day | None = None,
        max_cohorts: int | None = None,
        max_periods: int | None = None,
        today: Day | None = None,
        **groups: Unpack[Groups],
    ) -> Call[Report]:
        """Counts how many of each cohort came back. It has a row for each cohort and later period."""
        fields = {"pattern": pattern, **_days(start, end, today), "period": f"PERIOD_{period.upper()}"}
        fields.update(cohort_pattern=cohort_pattern, first_seen=first_seen, first_seen_since=_day(first_seen_since))
        fields.update(max_cohorts=max_cohorts, max_periods=max_periods)
        return _report("Retention", f"Retention by {period}: {pattern}", fields, groups, _retained, "", _cohorts)

    @command
    @staticmethod
    def funnel(
        steps: Iterable[str],
        start: Day,
        end: Day,
        *,
        window_days: int | None = None,
        distinct_days: bool = False,
        today: Day | None = None,
        **groups: Unpack[Groups],
    ) -> Call[Report]:
        """Counts the users who took steps in order. Each step is a pattern."""
        fields = {
            "steps": many(steps),
            **_days(start, end, today),
            "window_days": window_days,
            "distinct_days": distinct_days,
        }

        def rows(response: Message) -> list[Row]:
            return [_row(step, "pattern users of_previous of_first") for step in response.steps]

        return _report("Funnel", "Funnel", fields, groups, rows, "partial_from", _bars("pattern", "users"))

    @command
    @staticmethod
    def overlap(expressions: Iterable[str], **groups: Unpack[Groups]) -> Call[Report]:
        """Counts the members that expressions have in common. It has a row for each pair."""
        sets = many(expressions)

        def rows(response: Message) -> list[Row]:
            return [
                {
                    "first": sets[pair.first],
                    "second": sets[pair.second],
                    "first_size": response.sizes[pair.first],
                    "second_size": response.sizes[pair.second],
                    **_row(pair, "in_both in_either jaccard"),
                }
                for pair in response.pairs
            ]

        def draw(rows: list[Row]) -> Drawing:
            return bars([(f"{row['first']}, {row['second']}", row["jaccard"], f"{row['jaccard']:.1%}") for row in rows])

        return _report(
            "Overlap", "Overlap: the Jaccard index", {"expressions": sets}, groups, rows, "in_all in_any jaccard", draw
        )

    @command
    @staticmethod
    def lifecycle(
        pattern: str,
        start: Day,
        end: Day,
        *,
        period: Period = "day",
        since: Day | None = None,
        today: Day | None = None,
        **groups: Unpack[Groups],
    ) -> Call[Report]:
        """Counts the new, returning, resurrected and dormant users of each period."""
        fields = {
            "pattern": pattern,
            **_days(start, end, today),
            "period": f"PERIOD_{period.upper()}",
            "since": _day(since),
        }
        kinds = "new returning resurrected dormant"

        def rows(response: Message) -> list[Row]:
            return [_row(it, f"from_date to_date {kinds} is_partial") for it in response.periods]

        return _report("Lifecycle", f"Lifecycle: {pattern}", fields, groups, rows, "since", _lines("from_date", kinds))

    @command
    @staticmethod
    def frequency(
        pattern: str, start: Day, end: Day, *, today: Day | None = None, **groups: Unpack[Groups]
    ) -> Call[Report]:
        """Counts the users who were active on exactly 1, 2, … days."""

        def rows(response: Message) -> list[Row]:
            return [{"days": days, "users": users} for days, users in enumerate(response.users, 1)]

        fields = {"pattern": pattern, **_days(start, end, today)}
        return _report(
            "Frequency", f"Days active: {pattern}", fields, groups, rows, "total partial_from", _bars("days", "users")
        )

    @command
    @staticmethod
    def experiment(
        variants: Iterable[str],
        conversion: str,
        *,
        confidence: float = 0.95,
        weights: Sequence[float] = (),
        **groups: Unpack[Groups],
    ) -> Call[Report]:
        """Compares each variant's conversion rate with that of the first, the control. All are expressions."""
        fields = {"variants": many(variants), "conversion": conversion, "confidence": confidence, "weights": weights}
        totals, draw = "confidence overlapping_users split_p_value", _bars("variant", "rate", ".2%")
        return _report("Experiment", f"Converting to {conversion}", fields, groups, _variants, totals, draw)

    @command
    @staticmethod
    def number_stats(key: str, *, percentiles: Sequence[float] = (), **groups: Unpack[Groups]) -> Call[Report]:
        """BITNUM STATS: gives the count, sum, min, max and mean, and a column such as p50 for each percentile."""

        def rows(it: Message) -> list[Row]:
            spelled = {"sum": it.sum, "min": it.min, "max": it.max}
            spelled.update({f"p{p:g}": it.percentiles[at] if it.count else "" for at, p in enumerate(percentiles)})
            figures = {name: number_in(text) if text else None for name, text in spelled.items()}
            return [{"count": it.count, **figures, "mean": optional(it, "mean")}]

        fields = {"key": key, "percentiles": percentiles}
        return _report("NumberStats", f"The sum of {key}", fields, groups, rows, "count sum", _bars("group", "sum"))

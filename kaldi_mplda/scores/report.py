"""A comparison of systems as a text table, as JSON and as CSV."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, fields
from typing import Any

import orjson

from kaldi_mplda.scores.comparison import Comparison, Condition, Result
from kaldi_mplda.scores.identification import Identification
from kaldi_mplda.scores.intervals import Interval
from kaldi_mplda.scores.metrics import Cost, Metrics

_COLUMNS = {  # This gives each field of `Metrics` its heading and its format.
    "eer_percent": ("EER%", ".2f"),
    "eer_threshold": ("threshold", ".4g"),
    "min_dcf": ("minDCF", ".4f"),
    "min_dcf_threshold": ("threshold", ".4g"),
    "act_dcf": ("actDCF", ".4f"),
    "min_c_primary": ("minCprim", ".4f"),
    "act_c_primary": ("actCprim", ".4f"),
    "cllr": ("Cllr", ".3f"),
    "min_cllr": ("minCllr", ".3f"),
}
_WITH_INTERVALS = ("eer_percent", "min_dcf", "cllr")
_FORMULA_STARTS = tuple("=+-@\t\r")

_SAFE_NOTE = (
    "The safe threshold is the upper end of the interval, where the false-alarm rate holds for "
    "other speakers too. It is inf if the non-targets are too few to promise that."
)
_UNSAFE_NOTE = (
    "Other speakers exceed a false-alarm rate at its threshold about half of the time. "
    "Give the speakers (--utt2spk) for a safe threshold."
)


def format_table(comparison: Comparison) -> str:
    """One table for all trials and one for each band, and then the groups and identification.

    Args:
        comparison: from `compare_systems`.
    """
    cost, resampling = comparison.costs[0], comparison.resampling
    lines = [
        f"DCF at P_target={cost.p_target:g}, C_miss={cost.c_miss:g}, C_fa={cost.c_fa:g}; "
        f"actDCF accepts scores from {cost.threshold:.4g} up.",
        "Cprim is the primary cost of NIST SRE12 on any key: the mean DCF at P_target=0.01 and "
        "0.001. Later evaluations define theirs otherwise.",
    ]
    if resampling:
        lines.append(
            f"{100 * resampling.confidence:g}% intervals from {resampling.n_resamples} resamplings "
            f"of {comparison.n_speakers} speakers; * marks a difference whose interval excludes 0."
        )
    for condition in (comparison.overall, *comparison.bands):
        title = f"Test SNR {condition.band}" if condition.band else "All trials"
        lines += [
            "",
            f"{title}: {condition.n_targets} targets, {condition.n_nontargets} non-targets",
        ]
        if condition.results:
            lines += _metric_lines(comparison.names, condition.results)
            lines += _point_lines(comparison, condition.results)
            if condition.results[0].intervals:
                lines += _interval_lines(comparison.names, condition.results)
    if comparison.overall.results[0].operating_points:
        lines += ["", _SAFE_NOTE if resampling else _UNSAFE_NOTE]
    lines += _shared_lines(comparison) + _identification_lines(comparison)
    return "\n".join(lines) + "\n"


def format_json(comparison: Comparison) -> str:
    """Everything in the table and more, unrounded. What is infinite or undefined is null."""
    resampling = comparison.resampling
    report = {
        **asdict(comparison.costs[0]),
        "resampling": resampling and {**asdict(resampling), "n_speakers": comparison.n_speakers},
        "systems": [_system_entry(comparison, system) for system in range(len(comparison.names))],
    }
    return (
        orjson.dumps(report, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode()
        + "\n"
    )


def format_csv(comparison: Comparison) -> str:
    """A row for each system in each condition, whose columns are the entries of the JSON.

    Text is quoted, and an apostrophe goes before any that a spreadsheet would take for a formula.

    Args:
        comparison: from `compare_systems`.
    """
    rows = []
    for system in range(len(comparison.names)):
        entry = _system_entry(comparison, system)
        name, bands, groups = (entry.pop(key) for key in ("name", "bands", "groups"))
        conditions = ["all", *(str(own.band) for own in comparison.bands), *["group"] * len(groups)]
        for condition, own in zip(conditions, [entry, *bands, *groups], strict=True):
            rows.append(dict(_cells({"system": name, "condition": condition, "group": None} | own)))
    headings, text = dict.fromkeys(heading for row in rows for heading in row), io.StringIO()
    writer = csv.DictWriter(text, list(headings), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _cells(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The values in an entry, under headings such as `operating_points.1.threshold`."""
    if isinstance(value, tuple):
        value = dict(zip(("low", "high"), value, strict=True))
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _cells(part, (*path, str(key)))
    elif isinstance(value, str):
        yield ".".join(path), "'" * value.startswith(_FORMULA_STARTS) + value
    else:  # Adding 0 turns True and False into 1 and 0.
        yield ".".join(path), value + 0 if value is not None and math.isfinite(value) else None


def _metric_lines(names: Sequence[str], results: Sequence[Result]) -> list[str]:
    rows = [["system", *(heading for heading, _ in _COLUMNS.values())]]
    for name, result in zip(names, results, strict=True):
        values = asdict(result.metrics)
        rows.append([name, *(format(values[key], spec) for key, (_, spec) in _COLUMNS.items())])
    return _aligned(rows)


def _point_lines(comparison: Comparison, results: Sequence[Result]) -> list[str]:
    """A table by target prior if there are several, and one by false-alarm rate."""
    priors = [["by prior", "P_target", "minDCF", "threshold", "actDCF"]]
    rates = [["by false alarms", "at most FA%", "threshold", "miss%", "FA%"]]
    rates[0] += ["interval", "safe threshold", "its miss%"] * bool(comparison.resampling)
    for name, result in zip(comparison.names, results, strict=True):
        for cost, found in zip(comparison.costs, result.detection_costs, strict=True):
            values = cost.p_target, found.min_dcf, found.min_dcf_threshold, found.act_dcf
            priors.append([name, *map(format, values, ("g", ".4f", ".4g", ".4f"))])
        for place, point in enumerate(result.operating_points):
            asked, threshold, miss, actual = astuple(point)
            values = 100 * asked, threshold, 100 * miss, 100 * actual
            rates.append([name, *map(format, values, ("g", ".9g", ".2f", ".3g"))])
            if result.safe_points:
                (low, high), threshold, miss = astuple(result.safe_points[place])
                rates[-1] += [f"[{low:.4g}, {high:.4g}]", f"{threshold:.9g}", f"{100 * miss:.2f}"]
    tables = [priors] * (len(comparison.costs) > 1) + [rates] * (len(rates) > 1)
    return [line for rows in tables for line in ("", *_aligned(rows))]


def _shared_lines(comparison: Comparison) -> list[str]:
    """A table for each system and shared threshold, with a row for each band and group."""
    conditions, lines = [comparison.overall, *comparison.bands, *comparison.groups], []
    headings = ["tests", "EER%", "targets", "misses", "miss%", "non-targets", "false alarms", "FA%"]
    for system, name in enumerate(comparison.names):
        for place, shared in enumerate(comparison.overall.errors[system]):
            if len(conditions) == 1 and shared.chosen_by != "given":
                continue
            rows = [headings]
            for own in conditions:
                errors = own.errors[system][place]
                rows.append(
                    [
                        str(own.band or ("all" if own.group is None else own.group)),
                        f"{own.results[system].metrics.eer_percent:.2f}" if own.results else "-",
                        *_counted(errors.n_misses, own.n_targets),
                        *_counted(errors.n_false_alarms, own.n_nontargets),
                    ]
                )
            title = f"{name} at one threshold, {shared.threshold:.9g} ({shared.chosen_by}):"
            lines += ["", title, *_aligned(rows)]
    return lines


def _counted(n_errors: int, n_trials: int) -> list[str]:
    return [str(n_trials), str(n_errors), f"{100 * n_errors / n_trials:.3g}" if n_trials else "-"]


def _identification_lines(comparison: Comparison) -> list[str]:
    if not comparison.identification:
        return []
    first = comparison.identification[0]
    strangers = f"{first.n_strangers} of strangers"
    if not first.n_strangers:
        strangers = "none of strangers; each stands in for one, without its own speaker"
    ranks = [["by rank", *(f"rank-{rank}%" for rank in first.rank_rates)]]
    rates = [["by false alarms a call", "at most FA%", "threshold", "detected%", "FA%"]]
    for name, found in zip(comparison.names, comparison.identification, strict=True):
        ranks.append([name, *(f"{100 * rate:.2f}" for rate in found.rank_rates.values())])
        for asked, threshold, detected, actual in map(astuple, found.detections):
            values = 100 * asked, threshold, 100 * detected, 100 * actual
            rates.append([name, *map(format, values, ("g", ".9g", ".2f", ".3g"))])
    title = f"Identification: {first.n_known} tests of enrolled speakers, and {strangers}"
    return ["", title, *_aligned(ranks), "", *_aligned(rates)]


def _interval_lines(names: Sequence[str], results: Sequence[Result]) -> list[str]:
    def cell(key: str, value: float, interval: Interval, sign: str = "") -> str:
        spec = sign + _COLUMNS[key][1]
        mark = "*" if sign and interval.excludes_zero else " "
        return f"{value:{spec}} [{interval.low:{spec}}, {interval.high:{spec}}]{mark}"

    rows = [["with intervals", *(_COLUMNS[key][0] + " " for key in _WITH_INTERVALS)]]
    for name, result in zip(names, results, strict=True):
        values = asdict(result.metrics)
        rows.append([name, *(cell(k, values[k], result.intervals[k]) for k in _WITH_INTERVALS)])
        if gaps := _differences(result, results[0]):
            cells = (cell(k, gaps[k], result.differences[k], "+") for k in _WITH_INTERVALS)
            rows.append(["  minus the first", *cells])
    return ["", *_aligned(rows)]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]


def _differences(result: Result, first: Result) -> dict[str, float]:
    ours, theirs = asdict(result.metrics), asdict(first.metrics)
    return {key: ours[key] - theirs[key] for key in result.differences}


def _system_entry(comparison: Comparison, system: int) -> dict[str, Any]:
    overall, costs = comparison.overall, comparison.costs
    entry = {"name": comparison.names[system], **_entry(overall, system, costs)}
    if comparison.identification:
        entry["identification"] = _identification_entry(comparison.identification[system])
    for key, conditions in (("bands", comparison.bands), ("groups", comparison.groups)):
        entry[key] = [_entry(condition, system, costs) for condition in conditions]
    return entry


def _identification_entry(found: Identification) -> dict[str, Any]:
    return {
        "n_known": found.n_known,
        "n_strangers": found.n_strangers,
        "rank_rates": {str(rank): rate for rank, rate in found.rank_rates.items()},
        "detections": list(map(asdict, found.detections)),
    }


def _entry(condition: Condition, system: int, costs: Sequence[Cost]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    if condition.band:
        entry.update({f"snr_{key}": db for key, db in asdict(condition.band).items()})
    if condition.group is not None:
        entry["group"] = str(condition.group)
    entry.update(n_targets=condition.n_targets, n_nontargets=condition.n_nontargets)
    entry["shared_thresholds"] = list(map(asdict, condition.errors[system]))
    if not condition.results:
        return entry | dict.fromkeys(metric.name for metric in fields(Metrics))
    result = condition.results[system]
    entry.update(asdict(result.metrics))
    entry["detection_costs"] = [
        asdict(cost) | asdict(found)
        for cost, found in zip(costs, result.detection_costs, strict=True)
    ]
    entry["operating_points"] = list(map(asdict, result.operating_points))
    for point, safe in zip(entry["operating_points"], result.safe_points, strict=False):
        point.update(asdict(safe), threshold_interval=astuple(safe.threshold_interval))
    if result.intervals:
        entry["intervals"] = {key: astuple(interval) for key, interval in result.intervals.items()}
    if result.differences:
        entry["differences"] = {
            key: {
                "value": value,
                "interval": astuple(result.differences[key]),
                "significant": result.differences[key].excludes_zero,
            }
            for key, value in _differences(result, condition.results[0]).items()
        }
    return entry

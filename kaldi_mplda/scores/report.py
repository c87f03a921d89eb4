"""A comparison of systems as a text table and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, fields
from typing import Any

import orjson

from kaldi_mplda.scores.comparison import Comparison, Condition, Result
from kaldi_mplda.scores.intervals import Interval
from kaldi_mplda.scores.metrics import Cost, Metrics

_COLUMNS = {  # field of Metrics: heading, format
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


def format_table(comparison: Comparison) -> str:
    """One table for all trials and one for each band, a system to a row.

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
    return "\n".join(lines) + "\n"


def format_json(comparison: Comparison) -> str:
    """Everything in the table and more, unrounded. What is infinite or undefined is null."""
    resampling = comparison.resampling
    report = {
        **asdict(comparison.costs[0]),
        "resampling": resampling and {**asdict(resampling), "n_speakers": comparison.n_speakers},
        "systems": [
            {
                "name": name,
                **_entry(comparison.overall, system, comparison.costs),
                "bands": [
                    _entry(condition, system, comparison.costs) for condition in comparison.bands
                ],
            }
            for system, name in enumerate(comparison.names)
        ],
    }
    return (
        orjson.dumps(report, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode()
        + "\n"
    )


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
    for name, result in zip(comparison.names, results, strict=True):
        for cost, found in zip(comparison.costs, result.detection_costs, strict=True):
            values = cost.p_target, found.min_dcf, found.min_dcf_threshold, found.act_dcf
            priors.append([name, *map(format, values, ("g", ".4f", ".4g", ".4f"))])
        for point in result.operating_points:
            asked, threshold, miss, actual = astuple(point)
            values = 100 * asked, threshold, 100 * miss, 100 * actual
            rates.append([name, *map(format, values, ("g", ".9g", ".2f", ".3g"))])
    tables = [priors] * (len(comparison.costs) > 1) + [rates] * (len(rates) > 1)
    return [line for rows in tables for line in ("", *_aligned(rows))]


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


def _entry(condition: Condition, system: int, costs: Sequence[Cost]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    if condition.band:
        entry.update({f"snr_{key}": db for key, db in asdict(condition.band).items()})
    entry.update(n_targets=condition.n_targets, n_nontargets=condition.n_nontargets)
    if not condition.results:
        return entry | dict.fromkeys(metric.name for metric in fields(Metrics))
    result = condition.results[system]
    entry.update(asdict(result.metrics))
    entry["detection_costs"] = [
        asdict(cost) | asdict(found)
        for cost, found in zip(costs, result.detection_costs, strict=True)
    ]
    entry["operating_points"] = list(map(asdict, result.operating_points))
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

"""Figures the width of a paper's column. Each function returns a matplotlib `Figure`.

Importing this module imports matplotlib. No window is opened and no global setting is changed.
"""

import io
import os
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import ndtri

from kaldi_mplda.errors import InputError
from kaldi_mplda.scores.comparison import Band, Comparison

# The colours are Okabe and Ito's. The dashes and markers keep systems apart in grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv<>P"
_DET_PERCENTS = np.array([1e-4, 1e-3, 0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80, 90, 95, 99])
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}


def plot_det(comparison: Comparison) -> Figure:
    """DET curves of all trials on probit axes. A marker shows each system's minimum DCF.

    Args:
        comparison: from `compare_systems`.
    """
    figure, (axes,) = _figure(3.5, 3.5)
    overall, handles, marked = comparison.overall, [], []
    for system, result in enumerate(overall.results):
        rates = np.array([result.curve.p_fa, result.curve.p_miss])
        best = int(np.searchsorted(result.curve.thresholds, result.metrics.min_dcf_threshold))
        handles += axes.plot(*_probit(rates), **_style(system), markevery=[])
        marked += [100 * rates[:, best], [result.metrics.eer_percent] * 2]

    # Show every marker and EER, but no rate so low that it rests on one or two errors.
    limits = []
    counts = overall.n_nontargets, overall.n_targets
    for axis, percents, n in zip((axes.xaxis, axes.yaxis), np.array(marked).T, counts, strict=True):
        low, high = np.clip(percents.min() / 3, min(300 / n, 2), 2), max(1.05 * percents.max(), 39)
        first, last = np.searchsorted(_DET_PERCENTS, [low, high], side="right")
        ticks = _DET_PERCENTS[max(first - 1, 0) : last + 1]
        axis.set_ticks(_probit(ticks / 100), [f"{tick:g}" for tick in ticks])
        limits.append(_probit(ticks[[0, -1]] / 100))
    axes.set(xlim=limits[0], ylim=limits[1])
    for system, percents in enumerate(np.array(marked)[::2]):
        # On a short list the minimum can lie at no false alarms, off the axes: mark it at the edge.
        place = np.clip(_probit(percents / 100), *np.transpose(limits))
        axes.plot(*place, **_style(system), clip_on=False)
    axes.axline((0, 0), slope=1, color="0.6", linewidth=0.5, zorder=1)
    _label(axes, "False-alarm rate (%)", "Miss rate (%)")
    _legend(figure, handles, comparison.names)
    return figure


def plot_eer_by_snr(comparison: Comparison) -> Figure:
    """Each system's EER in each band of test SNR, with intervals if the comparison has them.

    Args:
        comparison: from `compare_systems`, which was given `test_snr`.
    """
    conditions = [condition for condition in comparison.bands if condition.results]
    if not conditions:
        raise InputError("EER against SNR needs an SNR band with both targets and non-targets")
    figure, (axes,) = _figure(3.5, 2.7)
    places, handles, n_systems = np.arange(len(conditions)), [], len(comparison.names)
    for system in range(n_systems):
        results, style = [condition.results[system] for condition in conditions], _style(system)
        intervals = [result.intervals.get("eer_percent") for result in results]
        # The systems stand side by side, so that their intervals do not hide each other.
        shift = (system - (n_systems - 1) / 2) * min(0.08, 0.5 / n_systems) * any(intervals)
        handles += axes.plot(places + shift, [r.metrics.eer_percent for r in results], **style)
        for place, interval in zip(places + shift, intervals, strict=True):
            if interval:
                ends = interval.low, interval.high
                axes.plot([place, place], ends, "_-", color=style["color"], lw=0.6, ms=3, mew=0.6)
    labels = [_band_label(condition.band) for condition in conditions if condition.band]
    axes.set_xticks(places, labels, rotation=90 * (len(labels) > 5))
    axes.set_xlim(-0.5, len(places) - 0.5)
    axes.set_ylim(bottom=0)
    _label(axes, "Test SNR (dB)", "EER (%)")
    _legend(figure, handles, comparison.names)
    return figure


def plot_identification(comparison: Comparison) -> Figure:
    """The share of known callers who are found, against the false alarms per stranger's call.

    Args:
        comparison: from `compare_systems`, which was given `ranks`.
    """
    if not comparison.identification:
        raise InputError("the plot of identification needs a comparison with ranks")
    figure, (axes,) = _figure(3.5, 2.7)
    handles = []
    for system, found in enumerate(comparison.identification):
        # The rates fall as the threshold rises, and the first points accept every call.
        p_fa, p_miss = (
            rate[found.curve.p_fa < 1] for rate in (found.curve.p_fa, found.curve.p_miss)
        )
        percents = 100 * np.append(1, p_fa), 100 * (1 - np.append(p_miss[0], p_miss))
        handles += axes.plot(*percents, **_style(system), markevery=[])
    n_calls = found.n_strangers or found.n_known
    axes.set(xscale="log", xlim=(min(100 / n_calls, 10), 100), ylim=(0, 101))
    axes.xaxis.set_major_formatter("{x:g}")
    _label(axes, "False alarms per call (%)", "Detected and ranked first (%)")
    _legend(figure, handles, comparison.names)
    return figure


def plot_snr_histogram(
    snr: ArrayLike, weights: ArrayLike, means: ArrayLike, stds: ArrayLike
) -> Figure:
    """The histogram of `snr` (n,) under a mixture's (K,) weighted Gaussians, all in dB.

    Compare Figure 2 of the 2015 paper. An SNR of NaN is left out.
    """
    values = np.asarray(snr, dtype=np.float64).ravel()
    values = values[np.isfinite(values)]
    weight, mean, std = (
        np.asarray(x, dtype=np.float64).reshape(-1, 1) for x in (weights, means, stds)
    )
    if not len(values):
        raise InputError("there are no SNRs to draw")
    if not (weight.shape == mean.shape == std.shape and std.size and (std > 0).all()):
        raise InputError("each component needs a weight, a mean and a positive standard deviation")
    low, high = np.quantile(values, [0.001, 0.999])
    low, high = min(low, (mean - 2 * std).min()) - 2, max(high, (mean + 2 * std).max()) + 2
    edges = np.linspace(low, high, int(np.clip(2 * np.sqrt(len(values)), 40, 80)) + 1)
    shares = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
    grid = np.union1d(np.linspace(low, high, 400), mean + std * np.linspace(-4, 4, 81))
    densities = weight * np.exp(-(((grid - mean) / std) ** 2) / 2) / (std * np.sqrt(2 * np.pi))

    figure, (axes,) = _figure(3.5, 2.5)
    handles: list[Artist] = [axes.stairs(shares, edges, fill=True, color="0.8")]
    labels = [f"{len(values):,} utterances"]
    for k, density in enumerate(densities):
        handles += axes.plot(grid, density, **{**_style(k), "marker": ""})
        labels.append(f"{mean[k, 0]:.1f} ± {std[k, 0]:.1f} dB, weight {weight[k, 0]:.2f}")
    axes.set_xlim(low, high)
    _label(axes, "SNR (dB)", "Density (1/dB)")
    _legend(figure, handles, labels)
    return figure


def plot_pair_posteriors(
    enroll_posteriors: ArrayLike, test_posteriors: ArrayLike | None = None, n_shown: int = 150
) -> Figure:
    """The K² products of the two sides' (n, K) component weights, sorted, for random pairs.

    As Figure 1 of the 2015 paper: (a) their mean, and (b) `n_shown` single pairs. The more the
    first dominates, the less top-1 scoring loses. With one argument both sides are drawn from it.
    """
    sides = enroll_posteriors, enroll_posteriors if test_posteriors is None else test_posteriors
    enroll, test = (np.asarray(side, dtype=np.float64) for side in sides)
    if not (enroll.ndim == 2 and enroll.shape[1:] == test.shape[1:] and enroll.size and test.size):
        raise InputError(
            f"posteriors must be (n, K) on each side, not {enroll.shape}, {test.shape}"
        )
    rng = np.random.default_rng(0)
    products = rng.choice(enroll, 10_000)[:, :, None] * rng.choice(test, 10_000)[:, None, :]
    ranked = np.sort(products.reshape(len(products), -1))[:, ::-1][:, :16]
    ranks = np.arange(1, ranked.shape[1] + 1)

    figure, (left, right) = _figure(7, 2.5, columns=2)
    means = ranked.mean(axis=0)
    bars = left.bar(ranks, means, color=_COLOURS[0])
    left.bar_label(bars, [f"{m:.2f}" if m >= 0.005 else "" for m in means], fontsize=7, padding=1)
    right.plot(ranks, ranked[:n_shown].T, ".-", color=_COLOURS[0], alpha=0.25, lw=0.6, ms=3)
    for axes, title in ((left, "(a) Mean"), (right, f"(b) {n_shown} pairs of utterances")):
        _label(axes, "Pair of components, by rank", "Posterior probability")
        axes.set_title(title, fontsize=9)
        axes.set(xlim=(0.4, len(ranks) + 0.6), ylim=(-0.02 * (axes is right), 1.08))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def image_format(filename: str) -> str:
    """The format that a file's name asks for."""
    extension = os.path.splitext(filename.strip())[1][1:].lower()
    if extension not in _UNDATED:
        raise InputError(f"{filename}: a plot's name must end in .png, .pdf or .svg")
    return extension


def render(figure: Figure, file_format: str) -> bytes:
    """The same bytes on every run, with fonts that publishers accept."""
    image = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "kaldi_mplda"}):
        figure.savefig(image, format=file_format, dpi=300, metadata=_UNDATED[file_format])
    return image.getvalue()


def _figure(width: float, height: float, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, [figure.add_subplot(1, columns, i + 1) for i in range(columns)]


def _style(index: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linewidth": 1.2,
        "markersize": 4,
    }


def _band_label(band: Band) -> str:
    if band.low == -np.inf:
        return f"<{band.high:g}"
    return f"≥{band.low:g}" if band.high == np.inf else f"{band.low:g} to {band.high:g}"


def _probit(rates: ArrayLike) -> Any:
    return ndtri(np.clip(rates, 1e-12, 1 - 1e-12))


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, fontsize=9)
    axes.set_ylabel(y, fontsize=9)
    axes.tick_params(labelsize=8)
    axes.grid(color="0.9", linewidth=0.5)
    axes.set_axisbelow(True)


def _legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """A small legend goes inside the axes. For a large one, the figure grows beside them."""
    inside = len(labels) <= 5 and max(map(len, labels)) <= 28
    # matplotlib hides labels that start with "_" and reads "$" as maths, so the text goes in last.
    blanks = ["x"] * len(labels)
    look: dict[str, Any] = {"fontsize": 8, "handlelength": 2.8}
    if inside:
        legend = figure.axes[0].legend(handles, blanks, **look)
    else:
        legend = figure.legend(handles, blanks, loc="outside right upper", **look)
    legend.get_frame().set(edgecolor="0.8", linewidth=0.5, alpha=0.9)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=textwrap.fill(label, 45), parse_math=False, usetex=False)
    if not inside:
        width, height = (dots / figure.dpi + 0.15 for dots in legend.get_window_extent().size)
        figure.set_size_inches(figure.get_figwidth() + width, max(figure.get_figheight(), height))

"""Check that utterances suit a model before they are scored, to catch silent mistakes."""

import numpy as np

from kaldi_mplda.arrays import Floats, thinned
from kaldi_mplda.errors import InputError, naming, warn
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.system import System
from kaldi_mplda.model.utterances import Utterances

_SAMPLE = 200
_FEWEST = 5  # fewer than this are no "whole"
_FAR_DB = 6.0
_FAR_RATIO = 1.5


def training_ranges(preprocessing: Preprocessing, utterances: Utterances) -> Floats:
    """`System.ranges`: the 1st and 99th percentiles of the SNR and of the whitened length."""
    snr = np.zeros(0) if utterances.snr is None else utterances.snr[~np.isnan(utterances.snr)]
    lengths = _lengths(preprocessing, utterances.vectors, 10 * _SAMPLE)
    return np.array([_range(snr) if len(snr) else (0, 0), _range(lengths)], float)


def check_utterances(system: System, utterances: Utterances, name: str, missing_snr: str) -> None:
    """Refuse what the model cannot score, and warn of what lies far from its training data."""
    with naming(name):
        system.check_dimension(utterances.vectors.shape[1])
        if system.uses_snr:
            check_snr(utterances, missing_snr)
        if system.uses_posteriors:
            _check_posteriors(utterances, len(system.mixture))
    if len(utterances) < _FEWEST:
        return
    lengths = _lengths(system.preprocessing, utterances.vectors, _SAMPLE)
    low, high = system.ranges[1]
    # The mean of n vectors can be √n times shorter than one.
    shortest = (
        low / _FAR_RATIO / (1 if utterances.counts is None else _middle(utterances.counts) ** 0.5)
    )
    if not shortest <= _middle(lengths) <= high * _FAR_RATIO:
        warn(
            f"{name}: the vectors lie far from the training data: their whitened lengths are "
            f"{_show(lengths)}, against {low:.3g} to {high:.3g} in training. "
            "Do they come from the same extractor, with the same centring and scaling?"
        )
    if system.uses_snr and utterances.snr is not None:
        snr = utterances.snr[~np.isnan(utterances.snr)]
        low, high = system.ranges[0]
        if len(snr) >= _FEWEST and not low - _FAR_DB <= _middle(snr) <= high + _FAR_DB:
            warn(
                f"{name}: the SNRs lie far from the training data: they are {_show(snr)} dB, "
                f"against {low:.3g} to {high:.3g} dB in training. Were they measured the same way?"
            )


def check_snr(utterances: Utterances, missing_snr: str) -> None:
    if missing_snr not in ("fail", "prior"):
        raise InputError(f"missing_snr must be 'fail' or 'prior', not {missing_snr!r}")
    if missing_snr == "prior":
        return
    remedy = "or pass missing_snr='prior' to let the vector alone decide"
    if utterances.snr is None:
        raise InputError(f"this model needs each utterance's SNR: give it, {remedy}")
    if len(rows := np.flatnonzero(np.isnan(utterances.snr))):
        raise InputError(f"{len(rows)} SNRs are NaN, first in row {rows[0]}: fill them, {remedy}")


def _check_posteriors(utterances: Utterances, size: int) -> None:
    if utterances.posteriors is None:
        raise InputError("this model was trained on posteriors, and needs each utterance's")
    if (found := utterances.posteriors.shape[1]) != size:
        raise InputError(
            f"the posteriors have {found} weights, but the model has {size} components"
        )


def _lengths(preprocessing: Preprocessing, vectors: Floats, count: int) -> Floats:
    return np.linalg.norm(preprocessing.whiten(thinned(vectors, count)), axis=1)


def _middle(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])


def _range(values: Floats) -> tuple[float, float]:
    ordered, tail = np.sort(values), len(values) // 100
    return ordered[tail], ordered[-1 - tail]


def _show(values: Floats) -> str:
    return "{:.3g} to {:.3g}".format(*_range(values))

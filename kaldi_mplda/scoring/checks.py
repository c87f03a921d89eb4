"""Check that utterances suit a model before they are scored, to catch silent mistakes."""

import numpy as np

from kaldi_mplda.arrays import Floats, thinned
from kaldi_mplda.errors import InputError, naming, warn
from kaldi_mplda.linalg import scaled_to_length
from kaldi_mplda.model.backend import Backend, MixtureBackend
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.scores.far_tables import (
    STEADY_MEDIAN_SIZE,
    warn_of_far_durations,
    warn_of_far_snrs,
)
from kaldi_mplda.utterances import Utterances

_SAMPLE = 200
_LONGEST = 1e60  # A whitened vector may be this long.
_FAR_RATIO = 1.5
# A table has plainly shifted if it has this many vectors, and the median cosine between two of them
# lies this many standard deviations above zero.
_SHIFT_VECTORS, _SHIFT_DEVIATIONS = 100, 0.75


def training_ranges(steps: Preprocessing, utterances: Utterances) -> Floats:
    """`Backend.ranges`: the 1st and 99th percentiles of the SNR and of the whitened length."""
    snr, lengths = _known_snr(utterances), _lengths(steps, utterances.vectors, 10 * _SAMPLE)
    return np.array([_range(snr) if len(snr) else (0, 0), _range(lengths)], float)


def check_utterances(backend: Backend, utterances: Utterances, side: str) -> None:
    """Refuse what the model cannot score, and warn of what lies far from its training data."""
    name, size = utterances.files.get("vectors", side), backend.n_components
    with naming(name):
        backend.check_extractor(utterances.extractor)
        backend.check_dimension(utterances.vectors.shape[1])
        if backend.uses_posteriors:
            if utterances.posteriors is None:
                raise InputError("this model was trained on posteriors, and needs each utterance's")
            if (found := utterances.posteriors.shape[1]) != size:
                raise InputError(f"the posteriors have {found} weights, not the model's {size}")
    if not isinstance(backend, MixtureBackend):
        return
    few = len(utterances) < STEADY_MEDIAN_SIZE
    lengths = _lengths(backend.preprocessing, utterances.vectors, _SAMPLE)
    if not lengths.max() < _LONGEST:
        raise InputError(f"{name}: the vectors are far too large for this model")
    (low, high), ratio = backend.ranges[1], _FAR_RATIO + 10 * few / utterances.vectors.shape[1]
    # The mean of n vectors can be √n times shorter than one.
    count = 1 if utterances.counts is None else _middle(utterances.counts)
    if not low / ratio / count**0.5 <= _middle(lengths) <= high * ratio:
        warn(
            f"{name}: the vectors lie far from the training data: their whitened lengths are "
            f"{_show(lengths)}, against {low:.3g} to {high:.3g} in training. "
            "Do they come from the same extractor, with the same centring and scaling?"
        )
    # A service checks one call at a time, and a single call may well be unusually noisy.
    if backend.uses_snr and utterances.snr is not None and not few:
        snr = thinned(utterances.snr, 100 * _SAMPLE)
        warn_of_far_snrs(f"{name}: the SNRs", snr, backend.ranges[0], "the training data")
    if (
        backend.quality
        and utterances.durations is not None
        and "durations" in backend.quality.columns
    ):
        subject, span = (
            f"{utterances.files.get('durations', side)}: the durations",
            backend.quality.durations,
        )
        warn_of_far_durations(subject, utterances.durations, span, "the training data")
    if backend.calibration and side in ("enrolment", "test") and _has_shifted(backend, utterances):
        warn(
            f"{name}: the vectors are much more alike than the training speakers. If they are of "
            "many people, they come from another domain, where strangers will be accepted too "
            "often; ivector-mplda-adapt (or MixturePlda.adapted) mends that, with no labels"
        )


def _has_shifted(backend: MixtureBackend, utterances: Utterances) -> bool:
    if len(utterances) < _SHIFT_VECTORS:
        return False
    y = scaled_to_length(backend.preprocessing.quick(thinned(utterances.vectors, _SHIFT_VECTORS)))
    low, middle = np.sort(y @ y.T, axis=None)[(np.array([0.16, 0.5]) * len(y) ** 2).astype(int)]
    return bool(middle > _SHIFT_DEVIATIONS * (middle - low))


def _known_snr(utterances: Utterances) -> Floats:
    return np.zeros(0) if utterances.snr is None else utterances.snr[~np.isnan(utterances.snr)]


def _lengths(steps: Preprocessing, vectors: Floats, count: int) -> Floats:
    with np.errstate(over="ignore"):
        return np.linalg.norm(steps.whiten(thinned(vectors, count).astype(float)), axis=1)


def _middle(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])


def _range(values: Floats) -> tuple[float, float]:
    ordered, tail = np.sort(values), len(values) // 100
    return ordered[tail], ordered[-1 - tail]


def _show(values: Floats) -> str:
    return "{:.3g} to {:.3g}".format(*_range(values))

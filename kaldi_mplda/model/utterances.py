"""Vectors together with what is known about each, checked as they come in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, Ints, blocks, is_every_row, run_starts
from kaldi_mplda.errors import InputError
from kaldi_mplda.limits import MAX_SNR_DB, check_dimension


@dataclass(frozen=True, eq=False)
class Utterances:
    """Raw `vectors` (n, D), one a row, and optional facts about each. Build one with `of`.

    - `snr` (n,): in dB; NaN where it is unknown.
    - `posteriors` (n, K): component weights from another source, in place of SNR.
    - `durations` (n,): in seconds, for calibration.
    - `counts` (n,): how many vectors each row is the mean of (Kaldi's num_utts).
    - `originals` (n,): equal for noisy copies of one recording (Kaldi's utt2uniq).
    """

    vectors: Floats
    snr: Floats | None = None
    posteriors: Floats | None = None
    durations: Floats | None = None
    counts: Floats | None = None
    originals: Ints | None = None

    @classmethod
    def of(
        cls,
        vectors: ArrayLike,
        snr: ArrayLike | None = None,
        *,
        posteriors: ArrayLike | None = None,
        durations: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        originals: ArrayLike | None = None,
    ) -> "Utterances":
        """Convert and check array-like input. A single vector counts as one row."""
        matrix = as_vectors(vectors)
        size = len(matrix)
        return cls(
            matrix,
            None if snr is None else _snr(snr, size),
            None if posteriors is None else _posteriors(posteriors, size),
            None if durations is None else _positive(durations, size, "durations"),
            None if counts is None else _positive(counts, size, "counts"),
            None if originals is None else label_numbers(originals, size, "originals"),
        )

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: Ints | slice) -> "Utterances":
        if not isinstance(rows, slice) and is_every_row(rows, len(self)):
            return self
        known = {name: column for name, column in vars(self).items() if column is not None}
        return Utterances(**{name: column[rows] for name, column in known.items()})


@dataclass(frozen=True, eq=False)
class Speakers:
    """Enrolled models: speaker i owns the next `sizes[i]` rows of `utterances`."""

    utterances: Utterances
    sizes: Ints

    @classmethod
    def of(cls, utterances: Utterances, labels: ArrayLike | None = None) -> "Speakers":
        """One speaker for each distinct label, in sorted order; without labels, for each row."""
        if labels is None:
            return cls(utterances, np.ones(len(utterances), np.intp))
        numbers = label_numbers(labels, len(utterances), "speakers")
        return cls(utterances.take(np.argsort(numbers, kind="stable")), np.bincount(numbers))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def one_each(self) -> bool:
        return len(self.utterances) == len(self.sizes)

    @property
    def starts(self) -> Ints:
        return run_starts(self.sizes)

    @property
    def owners(self) -> Ints:
        """The speaker of each utterance."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def rows_of(self, speakers: Ints) -> Ints:
        """The utterances of each of these speakers in turn."""
        sizes = self.sizes[speakers]
        shifts = self.starts[speakers] - run_starts(sizes)
        return np.repeat(shifts, sizes) + np.arange(sizes.sum())

    def take(self, speakers: Ints) -> "Speakers":
        return Speakers(self.utterances.take(self.rows_of(speakers)), self.sizes[speakers])

    def split(self, size: int) -> Iterator["Speakers"]:
        """These speakers, at most `size` at a time."""
        return (self.take(np.arange(part.start, part.stop)) for part in blocks(len(self), size))

    def sum(self, values: Floats) -> Floats:
        """Add up per-utterance values for each speaker."""
        return values if self.one_each else np.add.reduceat(values, self.starts)

    def evidence(self) -> Floats:
        return evidence(recordings(self.owners, self.utterances.originals))


def recordings(speakers: Ints, originals: Ints | None) -> Ints:
    """Number the recordings, which a speaker's noisy copies share with their original."""
    if originals is None:
        return np.arange(len(speakers))
    pairs = speakers.astype(np.int64) * (originals.max() + 1) + originals
    return np.unique(pairs, return_inverse=True)[1]


def evidence(numbers: Ints) -> Floats:
    """What each utterance counts for, given its recording's number: copies add up to 1."""
    return 1 / np.bincount(numbers)[numbers]


def as_utterances(vectors: Utterances | ArrayLike, snr: ArrayLike | None) -> Utterances:
    """Take either form in which the Python interface is given utterances."""
    if not isinstance(vectors, Utterances):
        return Utterances.of(vectors, snr)
    return vectors if snr is None else replace(vectors, snr=_snr(snr, len(vectors)))


def as_pairs(pairs: ArrayLike, n_enroll: int, n_test: int) -> Ints:
    rows = np.asarray(pairs) if np.size(pairs) else np.empty((0, 2), int)
    if rows.ndim != 2 or rows.shape[1] != 2 or rows.dtype.kind not in "iu":
        raise InputError(f"pairs must be (n, 2) row numbers, not {rows.dtype} of {rows.shape}")
    for column, size, name in zip(rows.T, (n_enroll, n_test), ("enrolment", "test"), strict=True):
        if len(column) and not 0 <= column.min() <= column.max() < size:
            bad = np.argmax((column < 0) | (column >= size))
            raise InputError(f"pair {bad} names {name} row {column[bad]}, but there are {size}")
    return rows.astype(np.intp, copy=False)


def as_vectors(vectors: ArrayLike) -> Floats:
    matrix = np.atleast_2d(_numbers(vectors, "vectors"))
    if matrix.ndim != 2 or len(matrix) == 0:
        raise InputError(f"vectors must be a matrix with one a row, not of shape {matrix.shape}")
    check_dimension(matrix.shape[1])
    if not np.isfinite([matrix.min(), matrix.max()]).all():
        row = np.argmin(np.isfinite(matrix).all(axis=1))
        raise InputError(f"vector {row} holds a value that is not finite (NaN or infinity)")
    return matrix


def label_numbers(labels: ArrayLike, size: int, name: str) -> Ints:
    """Number labels of any kind from 0, in sorted order."""
    return np.unique(_one_each(np.asarray(labels), size, name), return_inverse=True)[1]


def _numbers(values: ArrayLike, name: str) -> Floats:
    if isinstance(values, np.ndarray) and values.dtype == np.float32:
        return np.asarray(values)
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None


def _one_each(values: Any, size: int, name: str) -> Any:
    values = np.atleast_1d(values)
    if values.shape != (size,):
        raise InputError(f"there are {size} vectors, but {name} has shape {values.shape}")
    return values


def _snr(values: ArrayLike, size: int) -> Floats:
    snr = _one_each(_numbers(values, "snr"), size, "snr").astype(float)
    if len(rows := np.flatnonzero(np.abs(snr) > MAX_SNR_DB)):
        raise InputError(
            f"the SNR of row {rows[0]} is {snr[rows[0]]:g}, "
            f"but must be finite and in dB, within ±{MAX_SNR_DB:g}"
        )
    return snr


def _positive(values: ArrayLike, size: int, name: str) -> Floats:
    column = _one_each(_numbers(values, name), size, name).astype(float)
    if len(rows := np.flatnonzero(~(np.isfinite(column) & (column > 0)))):
        raise InputError(f"{name} must be positive, but row {rows[0]} is {column[rows[0]]:g}")
    return column


def _posteriors(values: ArrayLike, size: int) -> Floats:
    weights = np.atleast_2d(_numbers(values, "posteriors")).astype(float)
    if weights.ndim != 2 or len(weights) != size:
        raise InputError(f"there are {size} vectors, but posteriors has shape {weights.shape}")
    totals = weights.sum(axis=1, keepdims=True)
    usable = (weights >= 0).all(axis=1) & np.isfinite(totals[:, 0]) & (totals[:, 0] > 0)
    if not usable.all():
        raise InputError(
            f"posteriors must be finite weights, not negative (no logs) and not all zero, "
            f"but row {np.argmin(usable)} is {weights[np.argmin(usable)]}"
        )
    return weights / totals

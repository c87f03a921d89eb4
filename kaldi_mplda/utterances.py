"""Vectors together with what is known about each, checked as they come in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kaldi_mplda.arrays import (
    Bools,
    Floats,
    Ints,
    RowView,
    blocks,
    group_sums,
    is_every_row,
    run_starts,
    take_rows,
)
from kaldi_mplda.errors import InputError, examples, quoted, warn
from kaldi_mplda.limits import MAX_SNR_DB, check_dimension
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.settings import SCORING

_UNKNOWN: dict[str, Any] = dict.fromkeys(["vectors", "snr", "posteriors", "durations"], np.nan)
_UNKNOWN |= {"counts": 1.0, "originals": None, "keys": None}
_LABELS = ("originals", "keys")


@dataclass(frozen=True, eq=False)
class Utterances:
    """Raw vectors, and the tables that go with them. Build one with `Utterances.of`.

    The commands also fill in `files`, the file that each column came from, so that a check which
    they share with Python callers can name the file and the key. `extractor` is the identity of
    the `Extractor` that made the vectors, if that is known.
    """

    vectors: Floats
    snr: Floats | None = None
    posteriors: Floats | None = None
    durations: Floats | None = None
    counts: Floats | None = None
    originals: NDArray[Any] | None = None
    keys: NDArray[Any] | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    extractor: str | None = None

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
        keys: ArrayLike | None = None,
    ) -> "Utterances":
        """Convert and check array-like input.

        Args:
            vectors: (n, D) raw vectors, or (D,) for one. None may be all zeros.
            snr: (n,) in dB, as in utt2snr; NaN where it is unknown.
            posteriors: (n, K) component weights from another source, in place of SNR.
            durations: (n,) in seconds, as in utt2dur; NaN where it is unknown.
            counts: (n,) how many vectors each row is the mean of, as in num_utts.
            originals: (n,) labels that are equal for the copies of one recording, as in utt2uniq;
                None or NaN for an utterance that has none.
            keys: (n,) a name for each utterance, such as the number of its call.
        """
        matrix = as_vectors(vectors)
        if len(rows := zero_rows(matrix)):
            raise InputError(
                f"vector {rows[0]} is all zeros, which extractors write when they fail; "
                f"leave out such rows ({len(rows)} in all)"
            )
        named = cls(matrix).with_columns(keys=keys)
        return named.with_columns(
            snr=snr, posteriors=posteriors, durations=durations, counts=counts, originals=originals
        )

    def with_columns(self, **columns: ArrayLike | None) -> "Utterances":
        """A copy with those of these columns that are not None, once they are checked."""
        given = {name: values for name, values in columns.items() if values is not None}
        return replace(self, **{name: self._checked(name, v) for name, v in given.items()})

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: Ints | slice) -> "Utterances":
        """The utterances in these `rows`: a slice, row numbers, or (n,) booleans."""
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows)
            if rows.dtype != bool and is_every_row(rows, len(self)):
                return self
        columns = {name: take_rows(column, rows) for name, column in self._columns().items()}
        return replace(self, **columns)

    def view(self, rows: Ints) -> "Utterances":
        """As `take`, except that the vectors are not copied until some of them are asked for."""
        if is_every_row(rows, len(self)):
            return self
        columns = {name: own[rows] for name, own in self._columns().items() if name != "vectors"}
        vectors: Any = RowView(self.vectors, rows)
        return replace(self, vectors=vectors, **columns)

    @classmethod
    def joined(cls, parts: Sequence["Utterances"]) -> "Utterances":
        """One set after another, in new arrays. What only some sets know is unknown in the rest."""
        columns = {}
        for name, unknown in _UNKNOWN.items():
            if any(getattr(part, name) is not None for part in parts):
                found = [part._columns().get(name, np.full(len(part), unknown)) for part in parts]
                if name in _LABELS and len({part.dtype.kind for part in found}) > 1:
                    # NumPy would turn 1 into "1", and large whole numbers into floats.
                    found = [part.astype(object) for part in found]
                columns[name] = np.concatenate(found)
        extractor = common_extractor(*(part.extractor for part in parts))
        return cls(**columns, files=parts[0].files, extractor=extractor)

    def check_snr(self, missing_snr: str, side: str) -> None:
        """Refuse utterances that have no SNR, unless `missing_snr` is "prior"."""
        SCORING["missing_snr"].check("missing_snr", missing_snr)
        rows = np.arange(len(self)) if self.snr is None else np.flatnonzero(np.isnan(self.snr))
        if not len(rows):
            return
        if self.files and self.keys is not None:
            remedy = "--missing-snr=prior would let their vectors decide"
            shown = examples(list(map(str, self.keys[rows[:4]])))
            problem = f"no SNR for {len(rows)} of {len(self)} keys ({shown})"
        else:
            remedy = "missing_snr='prior' would let the vectors decide"
            problem = f"{len(rows)} SNRs are NaN, first in row {rows[0]}"
            problem = "this model needs each utterance's SNR" if self.snr is None else problem
        if missing_snr == "fail":
            raise InputError(f"{self.files.get('snr', side)}: {problem}; {remedy}")
        if "snr" in self.files:
            warn(f"{self.files['snr']}: {problem}; they are taken without one")

    def _columns(self) -> dict[str, Any]:
        known = (name for name in _UNKNOWN if getattr(self, name) is not None)
        return {name: getattr(self, name) for name in known}

    def _checked(self, name: str, values: ArrayLike) -> Any:
        if name in _LABELS:
            labels = _one_each(_exact_labels(values), len(self), name)
            unknown = _is_unknown(labels)
            return np.where(unknown, np.array(None), labels) if unknown.any() else labels
        column = _numbers(values, name).astype(float)
        if name == "posteriors":
            weights = np.atleast_2d(column)
            totals = _one_each(weights.sum(axis=1), len(self), "each column of posteriors")
            usable = (weights >= 0).all(axis=1) & np.isfinite(totals) & (totals > 0)
            self._require(usable, name, weights, "finite, not negative (no logs), nor all zero")
            return weights / totals[:, None]
        column = _one_each(column, len(self), name)
        if name == "snr":
            self._require(~(abs(column) > MAX_SNR_DB), name, column, f"dB within ±{MAX_SNR_DB:g}")
        else:
            unknown = np.isnan(column) & (name == "durations")
            self._require(unknown | (np.isfinite(column) & (column > 0)), name, column, "positive")
        return column

    def _require(self, usable: Bools, name: str, values: Floats, rule: str) -> None:
        if not usable.all():
            row = np.argmin(usable)
            which = f"row {row}" if self.keys is None else f"key {quoted(str(self.keys[row]))}"
            file = f"{self.files[name]}: " if name in self.files else ""
            raise InputError(f"{file}{name} must be {rule}, but {which} is {values[row]}")


@dataclass(frozen=True, eq=False)
class Speakers:
    """Enrolled models: speaker i owns the next `sizes[i]` rows of `utterances`.

    `labelled` says that the user grouped the utterances, even if each group has only one.
    """

    utterances: Utterances
    sizes: Ints
    labelled: bool = False

    @classmethod
    def of(cls, utterances: Utterances, labels: ArrayLike | None = None) -> "Speakers":
        """One speaker for each distinct label, in sorted order; without labels, for each row."""
        if labels is None:
            return cls(utterances, np.ones(len(utterances), np.intp))
        numbers = label_numbers(labels, len(utterances), "speakers")
        return cls(utterances.take(np.argsort(numbers, kind="stable")), np.bincount(numbers), True)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def one_each(self) -> bool:
        return len(self.utterances) == len(self.sizes)

    @cached_property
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
        utterances = self.utterances.take(self.rows_of(speakers))
        return Speakers(utterances, self.sizes[speakers], self.labelled)

    def split(self, size: int) -> Iterator["Speakers"]:
        """These speakers, at most `size` at a time."""
        return (self.take(np.arange(part.start, part.stop)) for part in blocks(len(self), size))

    def sum(self, values: Floats) -> Floats:
        """Add up per-utterance values for each speaker."""
        return values if self.one_each else np.add.reduceat(values, self.starts)

    def means(self) -> Utterances:
        """One vector a speaker, as from `ivector-mean`, with the means of the tables and counts."""
        own, sizes = self.utterances, self.sizes.astype(float)
        vectors = group_sums(own.vectors, self.owners) / sizes[:, None]
        weights = None if own.posteriors is None else self.sum(own.posteriors) / sizes[:, None]
        snr, durations = (
            self.average(column, np.ones(len(own))) for column in (own.snr, own.durations)
        )
        vectors = vectors.astype(own.vectors.dtype)
        return Utterances(vectors, snr, weights, durations, sizes, extractor=own.extractor)

    def average(self, column: Floats | None, weights: Floats) -> Floats | None:
        """Each speaker's weighted mean of the values that are known."""
        if column is None:
            return None
        with np.errstate(invalid="ignore"):
            return self.sum(weights * np.nan_to_num(column)) / self.sum(weights * ~np.isnan(column))

    def copy_weights(self) -> Floats:
        if self.one_each or self.utterances.originals is None:
            return np.ones(len(self.utterances))
        return copy_weights(recordings(self.owners, self.utterances.originals))


class LabelledSpeakers(NamedTuple):
    """Speakers in the sorted order of their `labels`, as a gallery holds them."""

    speakers: Speakers
    labels: list[Any]

    @classmethod
    def of(cls, speakers: Speakers, labels: Sequence[Any]) -> "LabelledSpeakers":
        """Sort speakers who come in any order, with one distinct label each."""
        order = sorted(range(len(labels)), key=labels.__getitem__)
        return cls(speakers.take(np.array(order)), [labels[place] for place in order])


def common_extractor(*extractors: str | None) -> str | None:
    """The one extractor of vectors that are used together. None stands for an unknown one."""
    known = list(dict.fromkeys(filter(None, extractors)))
    if len(known) > 1:
        raise InputError(
            f"vectors of the extractor {known[1]} cannot be compared with those of {known[0]}; "
            "extract them all with one network"
        )
    return known[0] if known else None


def recordings(speakers: Ints, originals: NDArray[Any] | None) -> Ints:
    """Number the recordings, which a speaker's noisy copies share with their original."""
    if originals is None:
        return np.arange(len(speakers))
    if originals.dtype == object:  # None marks an utterance that has no copies.
        known: dict[Any, int] = {}
        names = (object() if name is None else name for name in originals.tolist())
        originals = np.array([known.setdefault(name, len(known)) for name in names])
    pairs = speakers.astype(np.int64) * len(speakers) + np.unique(originals, return_inverse=True)[1]
    return np.unique(pairs, return_inverse=True)[1]


def copy_weights(numbers: Ints) -> Floats:
    """What each utterance counts for, given its recording's number: copies add up to 1."""
    return 1 / np.bincount(numbers)[numbers]


def noise_share(snr: Floats) -> Floats:
    """The noise's share of the amplitude, 1 / (1 + 10^(SNR / 20)).

    It levels off as the effect of noise does, so a nominal 100 dB lies next to a measured 40 dB.
    """
    return (1 - np.tanh(snr * np.log(10) / 40)) / 2


def as_utterances(vectors: Utterances | ArrayLike, snr: ArrayLike | None) -> Utterances:
    """Take either form in which the Python interface is given utterances."""
    if not isinstance(vectors, Utterances):
        return Utterances.of(vectors, snr)
    if not len(vectors):
        raise InputError("there are no vectors")
    return vectors if snr is None else vectors.with_columns(snr=snr)


def as_pairs(pairs: ArrayLike, n_enroll: int, n_test: int) -> Ints:
    rows = np.asarray(pairs) if np.size(pairs) else np.empty((0, 2), int)
    if rows.ndim != 2 or rows.shape[1] != 2 or rows.dtype.kind not in "iu":
        raise InputError(f"pairs must be (n, 2) row numbers, not {rows.dtype} of {rows.shape}")
    for column, size, name in zip(rows.T, (n_enroll, n_test), ("enrolment", "test"), strict=True):
        if len(column) and not 0 <= column.min() <= column.max() < size:
            bad = np.argmax((column < 0) | (column >= size))
            raise InputError(f"pair {bad} names {name} row {column[bad]}, but there are {size}")
    return rows if rows.dtype == np.int32 else rows.astype(np.intp, copy=False)


def as_vectors(vectors: ArrayLike) -> Floats:
    matrix = np.atleast_2d(_numbers(vectors, "vectors"))
    if matrix.ndim != 2 or len(matrix) == 0:
        raise InputError(f"vectors must be a matrix with one a row, not of shape {matrix.shape}")
    check_dimension(matrix.shape[1])
    if not np.isfinite([matrix.min(), matrix.max()]).all():
        row = np.argmin(np.isfinite(matrix).all(axis=1))
        raise InputError(f"vector {row} holds a value that is not finite (NaN or infinity)")
    return matrix


def zero_rows(vectors: Floats) -> Ints:
    """The rows that are all zeros. They stand for a failed extraction, not for a voice."""
    suspects = np.flatnonzero(vectors[:, 0] == 0)
    parts = [suspects[part] for part in blocks(len(suspects), 4096)]
    return np.concatenate([suspects[:0], *(rows[~vectors[rows].any(axis=1)] for rows in parts)])


def label_numbers(labels: ArrayLike, size: int, name: str) -> Ints:
    """Number labels of any kind from 0, in sorted order."""
    column = _one_each(_exact_labels(labels), size, name)
    if (unknown := _is_unknown(column)).any():
        raise InputError(f"{name} has no label (None or NaN) in row {unknown.argmax()}")
    try:
        return np.unique(column, return_inverse=True)[1]
    except TypeError:
        raise InputError(f"{name} must be all text, or all numbers") from None


def sorted_labels(labels: ArrayLike) -> list[Any]:
    """The labels that `label_numbers` counts, as plain Python values."""
    return np.unique(_exact_labels(labels)).tolist()


def plain_label(label: Any) -> Any:
    """A label as a Python value, if it came as one of NumPy's scalars."""
    return label.item() if isinstance(label, np.generic) else label


def _exact_labels(labels: ArrayLike) -> NDArray[Any]:
    """An array in which each label keeps its value and its type.

    Left to itself, NumPy rounds a list with 64-bit ids to floats, turns the numbers in a mixed list
    into text, and drops the NULs that end a string.
    """
    array = np.asarray(labels)
    if array.ndim != 1 or (hasattr(labels, "dtype") and array.dtype != object):
        return array
    given = list(map(plain_label, np.asarray(labels, object).tolist()))
    if array.dtype != object and array.dtype.kind != "f" and array.tolist() == given:
        return array
    return np.fromiter(given, object, len(given))


def _is_unknown(labels: NDArray[Any]) -> Bools:
    """None and NaN, which is how an empty cell comes out of a data frame."""
    if labels.dtype == object:
        return np.array([label is None or label != label for label in labels.tolist()])
    return labels != labels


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

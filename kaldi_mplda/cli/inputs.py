"""Read the side tables that a command's options name, for the vectors that it has read."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, is_every_row
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.kaldi import joins
from kaldi_mplda.kaldi.vectors import VectorTable, read_vector
from kaldi_mplda.model.system import System
from kaldi_mplda.model.utterances import Utterances


@dataclass(frozen=True)
class SideTables:
    """The rspecifiers of --utt2snr and its kin, all with one prefix such as "test-"."""

    prefix: str
    missing_snr: str
    utt2snr: str | None
    posteriors: str | None
    utt2dur: str | None = None
    utt2uniq: str | None = None
    num_utts: str | None = None

    @classmethod
    def named_by(
        cls, options: SimpleNamespace, prefix: str, system: System, calibrated: bool = False
    ) -> "SideTables":
        """The tables that this model needs. Any others are ignored, and not even opened."""

        def given(name: str, wanted: bool) -> str | None:
            return getattr(options, prefix.replace("-", "_") + name, None) if wanted else None

        tables = cls(
            prefix,
            options.missing_snr,
            given("utt2snr", system.uses_snr or calibrated),
            given("posteriors", system.uses_posteriors),
            given("utt2dur", calibrated),
            given("utt2uniq", True),
            options.num_utts if prefix == "enroll-" else None,
        )
        if system.uses_snr and not tables.utt2snr and options.missing_snr == "fail":
            raise InputError(
                f"this model needs SNRs: give --{prefix}utt2snr=ark:FILE (compute-snr writes it), "
                "or --missing-snr=prior to let the vectors alone decide"
            )
        if system.uses_posteriors and not tables.posteriors:
            raise InputError(f"this model was trained on posteriors: give --{prefix}posteriors")
        return tables

    def read(self, vectors: VectorTable, rows: Ints | None = None) -> "Keyed":
        """Join the tables to these rows of `vectors`, or to all."""
        keys, values = vectors.keys, vectors.values
        if rows is not None and not is_every_row(rows, len(keys)):
            keys, values = [keys[row] for row in rows.tolist()], values[rows]
        utterances = Utterances(
            values,
            joins.join_snr(self.utt2snr, keys) if self.utt2snr else None,
            joins.join_posteriors(self.posteriors, keys) if self.posteriors else None,
            joins.join_durations(self.utt2dur, keys) if self.utt2dur else None,
            joins.join_counts(self.num_utts, keys) if self.num_utts else None,
            joins.join_originals(self.utt2uniq, keys) if self.utt2uniq else None,
        )
        keyed = Keyed(utterances, keys, self)
        if self.missing_snr == "prior" and (problem := keyed.missing_snr(slice(None))):
            warn(f"{problem}; their vectors alone decide")
        return keyed


@dataclass(frozen=True)
class Keyed:
    utterances: Utterances
    keys: Sequence[str]
    tables: SideTables

    def missing_snr(self, rows: Ints | slice) -> str | None:
        snr = self.utterances.snr
        if snr is None or not self.tables.utt2snr or not np.isnan(snr).any():
            return None
        lacking = np.zeros(len(snr), bool)
        lacking[rows] = np.isnan(snr[rows])
        missing = [self.keys[row] for row in np.flatnonzero(lacking).tolist()]
        return joins.lacks(self.tables.utt2snr, "SNR", missing, self.keys) if missing else None

    def require_snr(self, rows: Ints | slice = slice(None)) -> Utterances:
        """Fail, unless told not to, if one of the rows that are really used has no SNR."""
        if self.tables.missing_snr == "fail" and (problem := self.missing_snr(rows)):
            raise InputError(f"{problem}; --missing-snr=prior would let their vectors decide")
        return self.utterances


def read_mean(options: SimpleNamespace, system: System) -> Floats | None:
    if not options.mean:
        return None
    mean = read_vector(options.mean)
    system.check_dimension(len(mean), f"the mean in {options.mean}")
    return mean

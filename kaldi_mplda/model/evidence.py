"""What some utterances say about their speaker, in a basis whose dimensions are independent."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_sums


@dataclass(frozen=True, eq=False)
class Evidence:
    """The likelihood of a speaker factor z, which is Π_d exp(b_d z_d - Λ_d z_d² / 2).

    The evidence of several utterances of one speaker is the sum of each one's own. Both arrays
    have one row for each speaker or utterance, and rows broadcast as NumPy's do.

    Attributes:
        precision: (..., D) Λ.
        linear: (..., D) b.
    """

    precision: Floats
    linear: Floats

    def __len__(self) -> int:
        return len(self.linear)

    def __getitem__(self, rows: Any) -> "Evidence":
        return Evidence(self.precision[rows], self.linear[rows])

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.precision + other.precision, self.linear + other.linear)

    def weighted(self, weights: Floats | float) -> "Evidence":
        """The evidence if each row counted this many times."""
        column = np.asarray(weights)[..., None]
        return Evidence(column * self.precision, column * self.linear)

    def pooled(self, speakers: Ints) -> "Evidence":
        """Add up the rows of each speaker. Speakers are numbered from 0, with none left out."""
        return Evidence(group_sums(self.precision, speakers), group_sums(self.linear, speakers))

    def log_marginal(self) -> Floats:
        """The log of the likelihood's mean under the prior z ~ N(0, I), for each row."""
        terms = self.linear**2 / (1 + self.precision) - np.log1p(self.precision)
        return terms.sum(axis=-1) / 2

    def log_ratio(self, other: "Evidence") -> Floats:
        """The log-likelihood ratio of one speaker against two."""
        return (self + other).log_marginal() - self.log_marginal() - other.log_marginal()

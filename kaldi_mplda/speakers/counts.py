"""What a user says about the number of speakers."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from kaldi_mplda.errors import InputError, warn


@dataclass(frozen=True)
class SpeakerCount:
    """A threshold at which merging stops, or an exact number, or bounds. Any may be unset."""

    threshold: float | None = None
    exact: int | None = None
    least: int | None = None
    most: int | None = None

    def __post_init__(self) -> None:
        for number in (self.exact, self.least, self.most):
            if number is not None and not (isinstance(number, Integral) and number >= 1):
                raise InputError(
                    f"the number of speakers must be a whole number from 1, not {number}"
                )
        if self.threshold is not None and (self.exact or not np.isfinite(self.threshold)):
            raise InputError("give a finite threshold or the number of speakers, and not both")
        if self.exact and (self.least or self.most):
            raise InputError("give the number of speakers or bounds on it, and not both")
        if self.least and self.most and self.least > self.most:
            raise InputError(
                f"the least number of speakers, {self.least}, is above the greatest, {self.most}"
            )

    def nearest(self, found: int) -> int:
        """The allowed number that is nearest to the one that was `found`."""
        return self.exact or min(max(found, self.least or 1), self.most or np.iinfo(int).max)

    def check_size(self, size: int) -> None:
        if (least := self.nearest(1)) > size:
            warn(f"there are fewer vectors or recordings ({size}) than speakers ({least})")

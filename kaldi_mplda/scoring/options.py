"""The keyword options that the scoring methods share."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from kaldi_mplda.scoring.binding import BoundCalibration
from kaldi_mplda.settings import ScoringSettings
from kaldi_mplda.utterances import Utterances


@dataclass(eq=False)
class ScoringOptions(ScoringSettings):
    """The scoring settings, together with the arrays and objects that commands read from files."""

    mean: ArrayLike | None = None
    cohort: Utterances | ArrayLike | None = None
    cohort_snr: ArrayLike | None = None
    cohort_speakers: ArrayLike | None = None
    calibration: BoundCalibration | None = None

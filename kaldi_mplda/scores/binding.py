"""A calibration together with the model and settings that it is valid for."""

from dataclasses import dataclass

from kaldi_mplda.errors import InputError
from kaldi_mplda.scores.calibration import Calibration

_MEANINGS = {"model": "model (with its --mean and --snr-thresholds)"}


@dataclass(frozen=True)
class BoundCalibration:
    """`pooled` says whether the enrolments that it was fitted on had several utterances."""

    calibration: Calibration
    settings: dict[str, str]
    pooled: bool

    def check(self, settings: dict[str, str]) -> None:
        for name, value in settings.items():
            if (fitted := self.settings.get(name)) != value:
                raise InputError(
                    f"the calibration was fitted for another {_MEANINGS.get(name, name)}: "
                    f"{fitted} then, {value} now. Score as it was fitted, or calibrate again"
                )

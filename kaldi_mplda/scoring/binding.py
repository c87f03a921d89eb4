"""A calibration together with the model and settings that it is valid for."""

from dataclasses import dataclass

from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.scores.calibration import Calibration
from kaldi_mplda.utterances import Speakers

ENROLMENTS = {
    "single": "single utterances",
    "means": "means (--num-utts, or counts)",
    "pooled": "speakers (--enroll-spk2utt, or enroll_speakers) with no copies marked",
    "pooled-copies": "speakers with their copies marked (--enroll-utt2uniq, or originals)",
}
_MEANINGS = {"model": "model (with its --mean, --raw-scores and --snr-thresholds)"}


@dataclass(frozen=True)
class BoundCalibration:
    """What `MixturePlda.calibrate` returns, and the scoring methods take.

    Attributes:
        valid_for: all that shapes a score: the model's digest, top-N, the cohort and so on.
        enrolment: a key of `ENROLMENTS`. Format version 1 says only "one" or "several" utterances.
    """

    calibration: Calibration
    valid_for: dict[str, str]
    enrolment: str

    @property
    def is_version_1(self) -> bool:
        return self.enrolment not in ENROLMENTS

    def check(self, valid_for: dict[str, str]) -> None:
        for name, value in valid_for.items():
            if (fitted := self.valid_for.get(name)) != value:
                raise InputError(
                    f"the calibration was fitted for another {_MEANINGS.get(name, name)}: "
                    f"{fitted} then, {value} now. Score as it was fitted, or calibrate again"
                )

    def check_enrolment(self, speakers: Speakers) -> None:
        """Refuse speakers who are enrolled in another way than those that it was fitted on.

        Speakers who are enrolled in the same way pass, even if some have only one utterance.
        """
        found = enrolment_of(speakers)
        if self.is_version_1:
            if len(speakers) > 1 and (self.enrolment == "one") != (found == "single"):
                warn(
                    f"the calibration was fitted on enrolments of {self.enrolment} utterance(s), "
                    f"but these are {ENROLMENTS[found]}: calibrate again"
                )
        elif self.enrolment not in (found, _enrolment_as_given(speakers)):
            raise InputError(
                f"the calibration was fitted on enrolments that are {ENROLMENTS[self.enrolment]}, "
                f"but these are {ENROLMENTS[_enrolment_as_given(speakers)]}. "
                "Enrol as it was fitted, or calibrate again"
            )


def enrolment_of(speakers: Speakers) -> str:
    """The simplest key of `ENROLMENTS` that would give these speakers the same scores."""
    counts = speakers.utterances.counts
    if speakers.one_each:
        return "single" if counts is None or (counts == 1).all() else "means"
    return "pooled" if (speakers.copy_weights() == 1).all() else "pooled-copies"


def _enrolment_as_given(speakers: Speakers) -> str:
    """The key of `ENROLMENTS` for the tables that the user gave, whatever they hold."""
    if speakers.utterances.counts is not None:
        return "means"
    if not speakers.labelled:
        return "single"
    return "pooled" if speakers.utterances.originals is None else "pooled-copies"

"""Speakers who are enrolled once and scored many times, as a service does."""

from dataclasses import replace

from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats
from kaldi_mplda.inference.scorer import Enrolled, Scorer
from kaldi_mplda.parallel import serial_blas
from kaldi_mplda.utterances import Speakers, Utterances, as_utterances


class Enrollment:
    """What `MixturePlda.enroll` returns. It keeps none of the caller's arrays."""

    def __init__(self, scorer: Scorer, speakers: Speakers) -> None:
        own = replace(speakers, utterances=speakers.utterances.copy())
        self._enrolled = Enrolled(scorer, scorer.check_speakers(own))

    def __len__(self) -> int:
        return len(self._enrolled.speakers)

    @serial_blas()
    def score(
        self,
        test: Utterances | ArrayLike,
        snr: ArrayLike | None = None,
        *,
        missing_snr: str | None = None,
    ) -> Floats:
        """Score every enrolled speaker against each test vector.

        Args:
            test: (n, D) raw vectors, or (D,) for one.
            snr: (n,) in dB.
            missing_snr: "fail" or "prior"; by default, as at enrolment.

        Returns:
            (speakers, n) scores.
        """
        tests = self._enrolled.scorer.check(as_utterances(test, snr), "test", missing_snr)
        return self._enrolled.matrix(tests)

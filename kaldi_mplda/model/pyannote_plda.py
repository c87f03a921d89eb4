"""The PLDA of pyannote, DiariZen and VBx, to and from a one-component backend."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError
from kaldi_mplda.model.backend import KaldiBackend, MixtureBackend
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.kaldi_plda import KaldiPlda, export, own_plda
from kaldi_mplda.model.mixture import SharedMixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.steps import Centring, Lda, LengthNormalisation
from kaldi_mplda.settings import TrainingSettings

_STEPS = Centring, LengthNormalisation, Lda, Centring, LengthNormalisation
_LEAST_PSI = 1e-8  # pyannote divides by psi, and so small a variance changes no score.
_ANY_LENGTH = 0, 1e30  # The files do not say how long the training vectors were.


@dataclass(frozen=True, eq=False)
class PyannotePlda:
    """`plda` models y = √L unit(ldaᵀ (√D unit(x - mean1)) - mean2), where `lda` is (D, L)."""

    mean1: Floats
    lda: Floats
    mean2: Floats
    plda: KaldiPlda

    @classmethod
    def of(cls, backend: MixtureBackend) -> "PyannotePlda":
        """Convert a model to pyannote's form, which reproduces its raw scores."""
        steps = backend.preprocessing.steps
        if tuple(map(type, steps)) == _STEPS and backend.n_components == 1:
            first, _, lda, second, _ = (step.arrays() for step in steps)
            plda = own_plda(backend)
            return cls(first["centre"], lda["matrix"].T, second["centre"], _invertible(plda))
        if isinstance(backend, KaldiBackend):
            raise InputError(
                "a Kaldi <Plda> lacks the mean and the transform that come before it; "
                "train a model on the raw vectors, with --num-components=1"
            )
        # If `mean2` is zero, pyannote's second length normalisation cancels its first, so our chain
        # with a single one is equivalent.
        parts = export(backend, "pyannote")
        plda = _invertible(parts.plda, parts.second_transform)
        return cls(parts.mean, parts.transform.T, np.zeros(len(parts.transform)), plda)

    def to_backend(self) -> MixtureBackend:
        plda, unit = self.plda, LengthNormalisation()
        steps = Centring(self.mean1), unit, Lda(self.lda.T), Centring(self.mean2), unit
        rows = np.array([[plda.transform @ plda.mean], [plda.psi**0.5], [np.ones(len(plda.psi))]])
        return MixtureBackend(
            Preprocessing(steps),
            SharedMixture(plda.transform.T, *rows).full,
            Gate.flat(np.ones(1)),
            alignment="vector",
            pooling="posterior",
            ranges=np.array([(0, 0), _ANY_LENGTH], float),
            settings=TrainingSettings(1),
        )


def _invertible(plda: KaldiPlda, reduction: Floats | None = None) -> KaldiPlda:
    """The PLDA, with a square transform and a positive psi.

    If it follows a `reduction` of the dimension, the directions that this drops come back, with no
    speaker variance.
    """
    if reduction is not None:
        dropped = np.linalg.svd(reduction)[2][len(reduction) :]
        plda = KaldiPlda(
            np.linalg.pinv(reduction) @ plda.mean,
            np.vstack([plda.transform @ reduction, dropped]),
            np.append(plda.psi, np.zeros(len(dropped))),
        )
    return KaldiPlda(plda.mean, plda.transform, np.maximum(plda.psi, _LEAST_PSI))

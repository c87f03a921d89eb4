"""Kaldi's own PLDA parameters, to and from a one-component backend."""

from dataclasses import dataclass, fields, replace

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.model.backend import KaldiBackend, MixtureBackend
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.mixture import FullMixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.steps import Centring, Lda, LengthNormalisation, Power, Whitening
from kaldi_mplda.settings import TrainingSettings


@dataclass(frozen=True, eq=False)
class KaldiPlda:
    """`transform @ (x - mean)` has within-speaker covariance I and between-speaker diag(`psi`)."""

    mean: Floats
    transform: Floats
    psi: Floats

    def to_backend(self) -> KaldiBackend:
        size = len(self.psi)
        mixture = FullMixture(
            np.zeros((1, size)), np.diag(np.sqrt(self.psi))[None], np.eye(size)[None]
        )
        length = np.sqrt((1 + self.psi).sum())
        return KaldiBackend(
            Preprocessing((Centring(self.mean), Whitening(self.transform))),
            mixture,
            Gate.flat(np.ones(1)),
            alignment="snr",
            pooling="posterior",
            ranges=np.array([[0, 0], [length / 2, length * 2]]),
            settings=TrainingSettings(1),
        )

    def after(self, matrix: Floats) -> "KaldiPlda":
        """The same model for vectors that have not yet been multiplied by a square matrix."""
        return KaldiPlda(np.linalg.solve(matrix, self.mean), self.transform @ matrix, self.psi)


@dataclass(frozen=True, eq=False)
class KaldiExport:
    """A model as the stages of a Kaldi recipe.

    Subtract `mean`, multiply by `transform`, normalise the length, multiply by `second_transform`
    if there is one, and score with `plda` under --normalize-length=false.
    """

    mean: Floats
    transform: Floats
    second_transform: Floats | None
    plda: KaldiPlda


def export(backend: MixtureBackend, toolkit: str = "Kaldi") -> KaldiExport:
    """Split a one-component model into Kaldi's stages. Messages name the target `toolkit`."""
    if len(backend.mixture) > 1:
        raise InputError(
            f"{toolkit}'s PLDA has one component, and this model has {len(backend.mixture)}; "
            "train with --num-components=1"
        )
    if isinstance(backend, KaldiBackend):
        raise InputError("the model is a Kaldi <Plda> already, with no mean or transform to export")
    steps, plda, mean = backend.preprocessing, own_plda(backend), backend.preprocessing.centre
    kinds = [type(step) for step in steps.steps[1:] if not step.only_shifts]
    if kinds not in ([Whitening, LengthNormalisation], [Whitening, LengthNormalisation, Lda]):
        raise InputError(
            f"{toolkit} has no place for this model's preprocessing; "
            "train with --num-components=1, and without --power, --local-* or --crowding"
        )
    if backend.calibration:
        warn(f"{toolkit} has no place for the model's calibration, so it will give the raw scores")
    if power := steps.find(Power):
        mean = mean - power.origin + power.offset
    second = lda.matrix if (lda := steps.find(Lda)) else None
    if second is not None and second.shape[0] == second.shape[1]:
        return KaldiExport(mean, transform_of(backend), None, plda.after(second))
    return KaldiExport(mean, transform_of(backend), second, plda)


def as_kaldi(backend: MixtureBackend) -> KaldiPlda:
    """Undo `to_backend`, also after the mixture has been smoothed or adapted."""
    centre, transform, now = (
        backend.preprocessing.centre,
        transform_of(backend),
        backend.mixture.full,
    )
    plain = KaldiPlda(centre, transform, np.diagonal(now.loadings[0]) ** 2)
    then = plain.to_backend().mixture
    if all(
        np.array_equal(getattr(now, f.name), getattr(then, f.name)) for f in fields(FullMixture)
    ):
        return plain
    plda = own_plda(backend).after(transform)
    return replace(plda, mean=plda.mean + centre)


def transform_of(backend: MixtureBackend) -> Floats:
    whitening = backend.preprocessing.find(Whitening)
    assert whitening
    return whitening.matrix


def own_plda(backend: MixtureBackend) -> KaldiPlda:
    """The mixture's one component, in the preprocessed space."""
    shared = backend.mixture.shared
    psi = shared.loadings[0] ** 2 / shared.residuals[0]
    order, transform = np.argsort(-psi, kind="stable"), (shared.basis / shared.residuals**0.5).T
    return KaldiPlda(backend.mixture.full.means[0], transform[order], psi[order])

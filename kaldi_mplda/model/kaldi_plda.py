"""Kaldi's own PLDA parameters, to and from a one-component system."""

from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.system import System


@dataclass(frozen=True, eq=False)
class KaldiPlda:
    """`transform @ (x - mean)` has within-speaker covariance I and between-speaker diag(`psi`)."""

    mean: Floats
    transform: Floats
    psi: Floats

    def to_system(self) -> System:
        size = len(self.psi)
        mixture = Mixture(np.zeros((1, size)), np.diag(np.sqrt(self.psi))[None], np.eye(size)[None])
        length = np.sqrt((1 + self.psi).sum())
        return System(
            Preprocessing(self.mean, self.transform, normalise=False),
            mixture,
            Gate.flat(np.ones(1)),
            alignment="snr",
            pooling="posterior",
            ranges=np.array([[0, 0], [length / 2, length * 2]]),
            from_kaldi=True,
        )

    def after(self, matrix: Floats) -> "KaldiPlda":
        """The same model for vectors that have not yet been multiplied by a square matrix."""
        return KaldiPlda(np.linalg.solve(matrix, self.mean), self.transform @ matrix, self.psi)


@dataclass(frozen=True, eq=False)
class KaldiExport:
    """Subtract `mean`, multiply by `transform`, normalise length, multiply by `second_transform`
    if there is one, and score with `plda` under --normalize-length=false."""

    mean: Floats
    transform: Floats
    second_transform: Floats | None
    plda: KaldiPlda


def export(system: System) -> KaldiExport:
    if len(system.mixture) > 1:
        raise InputError(
            f"Kaldi's <Plda> has one component, and this model has {len(system.mixture)}; "
            "train with --num-components=1"
        )
    if system.from_kaldi:
        raise InputError("the model is a Kaldi <Plda> already, with no mean or transform to export")
    chain, plda, mean = system.preprocessing, _own_plda(system), system.preprocessing.centre
    if chain.local or chain.bend or chain.crowding or (chain.warp and chain.warp.power[0] != 1):
        raise InputError(
            "Kaldi has no program for this model's preprocessing; "
            "train with --num-components=1, and without --power, --local-* or --crowding"
        )
    if chain.warp:
        mean = mean - chain.warp.origin + chain.warp.offset
    if chain.second is not None and chain.second.shape[0] == chain.second.shape[1]:
        return KaldiExport(mean, chain.first, None, plda.after(chain.second))
    return KaldiExport(mean, chain.first, chain.second, plda)


def as_kaldi(system: System) -> KaldiPlda:
    """Undo `to_system`, also after the mixture has been smoothed or adapted."""
    chain, mixture = system.preprocessing, system.mixture
    psi = np.diagonal(mixture.loadings[0]) ** 2
    unchanged = KaldiPlda(chain.centre, chain.first, psi).to_system().mixture
    if all(map(np.array_equal, vars(unchanged).values(), vars(mixture).values())):
        return KaldiPlda(chain.centre, chain.first, psi)
    plda = _own_plda(system).after(chain.first)
    return replace(plda, mean=plda.mean + chain.centre)


def _own_plda(system: System) -> KaldiPlda:
    """The mixture's one component, in the preprocessed space."""
    psi, axes = system.bases.psi[0], system.bases.axes[0]
    return KaldiPlda(system.mixture.means[0], (axes * np.sqrt(1 + psi)).T, psi)

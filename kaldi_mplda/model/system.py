"""Everything that a model file holds: the mixture, and what is needed to use it."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError
from kaldi_mplda.model.bases import Bases
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.utterances import Utterances


@dataclass(frozen=True, eq=False)
class System:
    """A trained back end.

    - `alignment`: where the component weights γ come from.
    - `pooling`: how a speaker's several utterances are combined.
    - `ranges` (2, 2): low and high end, in training, of the SNR and of the whitened length.
    - `thresholds` (K - 1,) and `level_cohorts` (K of (n, D0)): for the hard decision only, the
      limits on the test SNR and each level's raw vectors for Z-norm.
    - `recipe`: the training options that reproduce it, for people to read.
    - `from_kaldi`: it came from a `<Plda>`, and has Kaldi's own length normalisation.
    """

    preprocessing: Preprocessing
    mixture: Mixture
    gate: Gate
    alignment: str
    pooling: str
    ranges: Floats
    thresholds: Floats | None = None
    level_cohorts: tuple[Floats, ...] = ()
    recipe: tuple[str, ...] = ()
    from_kaldi: bool = False

    @property
    def input_dimension(self) -> int:
        return len(self.preprocessing.centre)

    @property
    def uses_snr(self) -> bool:
        return len(self.mixture) > 1 and self.alignment in ("snr", "hard")

    @property
    def uses_posteriors(self) -> bool:
        return len(self.mixture) > 1 and self.alignment == "posteriors"

    @cached_property
    def bases(self) -> Bases:
        return Bases(self.mixture)

    @cached_property
    def levels(self) -> list["System"]:
        """Each component as a PLDA of its own."""
        alone = replace(self, gate=Gate.flat(np.ones(1)), alignment="snr")
        return [replace(alone, mixture=self.mixture.component(k)) for k in range(len(self.mixture))]

    def log_gate(self, utterances: Utterances) -> Floats:
        """log γ, (n, K)."""
        if self.uses_snr and utterances.snr is not None:
            return self.gate.log_posteriors(utterances.snr)
        if self.uses_posteriors and utterances.posteriors is not None:
            with np.errstate(divide="ignore"):
                return np.log(utterances.posteriors)
        return np.tile(np.log(self.gate.weights), (len(utterances), 1))

    def ungated(self, utterances: Utterances) -> Ints:
        """The rows that have no SNR or posteriors to go by, so that the vector alone decides."""
        if self.uses_snr and utterances.snr is not None:
            return np.flatnonzero(np.isnan(utterances.snr))
        given = self.uses_posteriors and utterances.posteriors is not None
        return np.arange(0 if given else len(utterances))

    def centred_on(self, mean: Floats) -> "System":
        self.check_dimension(len(mean), "the mean")
        chain = replace(self.preprocessing, centre=mean.astype(float))
        # The Z-norm vectors come from the training data, so they keep their own centring.
        moved = tuple(
            part + (chain.centre - self.preprocessing.centre) for part in self.level_cohorts
        )
        return replace(self, preprocessing=chain, level_cohorts=moved)

    def check_dimension(self, dimension: int, what: str = "each vector") -> None:
        if dimension != self.input_dimension:
            raise InputError(
                f"{what} has dimension {dimension}, but the model takes {self.input_dimension}"
            )

    def digest(self) -> str:
        """Tells this model from any that scores differently."""
        chain, mixture, gate = self.preprocessing, self.mixture, self.gate
        arrays = [*chain.arrays(), *self.level_cohorts, self.thresholds]
        arrays += [mixture.means, mixture.loadings, mixture.residuals]
        arrays += [gate.weights, gate.means, gate.stds]
        return digest(arrays, f"{self.alignment} {self.pooling} {chain.normalise}")


def digest(arrays: list[Floats | None], text: str = "") -> str:
    """A short hash. Calibration files store it, so what goes in must never change."""
    state = hashlib.sha256(text.encode())
    for array in arrays:
        state.update(b"-" if array is None else np.ascontiguousarray(array, "<f8").data)
    return state.hexdigest()[:16]

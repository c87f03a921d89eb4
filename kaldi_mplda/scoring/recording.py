"""Score every pair of one recording's segments, after a PCA as in `ivector-plda-scoring-dense`."""

from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.errors import InputError, memory_for
from kaldi_mplda.limits import MAX_SEGMENTS
from kaldi_mplda.linalg import spectrum
from kaldi_mplda.model.backend import Cosine, KaldiBackend, MixtureBackend
from kaldi_mplda.model.kaldi_plda import transform_of
from kaldi_mplda.model.steps import Lda
from kaldi_mplda.scoring.scorer import PreparedSpeakers, Scorer
from kaldi_mplda.utterances import Speakers, Utterances

_BLOCK_SCORES = 1 << 23
_KALDI_TARGET_ENERGY = 0.5  # This is the default of `ivector-plda-scoring-dense`.


@dataclass(frozen=True)
class RecordingScorer:
    """`target_energy` is the share of a recording's variance that its PCA keeps; 1 skips that."""

    scorer: Scorer
    target_energy: float = 1

    @classmethod
    def of(cls, scorer: Scorer, target_energy: float | None) -> "RecordingScorer":
        """A PCA invalidates the stored calibration, so asking for one makes all scores raw.

        That holds even for a recording that is too short for a PCA, so that all share one scale.
        """
        if target_energy is None:
            needs_no_pca = scorer.stored or isinstance(scorer.backend, Cosine)
            target_energy = 1 if needs_no_pca else _KALDI_TARGET_ENERGY
        if not 0 <= target_energy <= 1:
            raise InputError(f"the target energy must be from 0 to 1, not {target_energy}")
        if target_energy > 0.999:
            return cls(scorer)
        if isinstance(scorer.backend, Cosine):
            raise InputError("the cosine has no PCA, so leave out the target energy")
        if scorer.stored:
            scorer = Scorer(
                scorer.backend.trained("for a PCA").uncalibrated("a PCA"), scorer.settings
            )
        return cls(scorer, target_energy)

    def matrix(self, segments: Utterances) -> Floats:
        """(n, n) scores of checked segments, in single precision."""
        scorer, size = self.scorer, len(segments)
        if size > MAX_SEGMENTS:
            raise InputError(f"{size} segments are more than the limit, {MAX_SEGMENTS}")
        if self.target_energy < 1:
            backend = _reduced(
                scorer.backend.trained("for a PCA"), segments.vectors, self.target_energy
            )
            scorer = Scorer(backend, scorer.settings)
        enrolled = PreparedSpeakers(scorer, Speakers.of(segments))
        with memory_for(f"scoring {size} segments", "a pair takes 4 bytes, so split the recording"):
            scores = np.empty((size, size), np.float32)
        for columns in blocks(size, max(256, _BLOCK_SCORES // size)):
            scores[:, columns] = enrolled.matrix(segments.take(columns))
        return scores


def _reduced(backend: MixtureBackend, vectors: Floats, target_energy: float) -> MixtureBackend:
    """Keep one direction more than the fewest that hold over `target_energy` of the variance."""
    # Kaldi looks at the vectors as they come; our own models look at them once preprocessed.
    vectors = np.asarray(vectors)
    x = (
        vectors.astype(float)
        if isinstance(backend, KaldiBackend)
        else backend.preprocessing(vectors)
    )
    x -= x.mean(axis=0)
    energies, directions = spectrum(x.T @ x)
    kept = np.searchsorted(np.cumsum(energies), target_energy * energies.sum(), side="right") + 2
    # A short recording may span fewer directions than are to be kept. Kaldi then picks one by
    # rounding error, whereas we skip the PCA.
    if min(kept, len(energies)) > np.count_nonzero(energies > 1e-9 * energies[0] + 1e-20):
        return backend
    matrix = directions[:, :kept].T
    if isinstance(backend, KaldiBackend):
        matrix = np.linalg.solve(transform_of(backend).T, matrix.T).T
    return replace(
        backend,
        preprocessing=backend.preprocessing.then(Lda(matrix)),
        mixture=backend.mixture.full.projected(matrix),
    )

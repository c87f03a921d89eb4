"""`--shrink=auto`: choose among a table of settings, on held-out training speakers.

The table runs from simple to rich, and there is one rule: take the first candidate that the best
does not beat by more than a standard error. Held-out speakers share the training set's domain, so
where they cannot tell two candidates apart, the simpler one is likelier to hold elsewhere.
"""

import logging
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, thinned
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.progress import progress
from kaldi_mplda.settings import PLAIN, as_options
from kaldi_mplda.settings import TrainingSettings as Settings
from kaldi_mplda.training.alignment import Alignment
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.held_out import Fold

log = logging.getLogger(__name__)

# These settings allow for noise that training has not seen, and subtract what a target shares with
# its hardest impostors.
_ROBUST = Settings(noise_whitening=2.0, noise_boost=1.0, local_centring=0.7)
_PLAIN_EM = Settings(tie_loadings=0.0, tie_residuals=0.0, n_iterations=PLAIN.n_iterations)
CANDIDATES = (
    # This is the plain cosine. It centres only if the mean is far larger than its sampling error.
    Settings(whitening_shrink=1.0, residual_shrink=1.0, speaker_shrink=1.0, mean_shrink=25.0),
    # These suit large-margin embeddings, whose covariances are nearly isotropic once half whitened.
    Settings(residual_shrink=0.9),
    Settings(residual_shrink=0.9).over(_ROBUST),
    # These suit embeddings whose speakers lie in a small subspace.
    Settings(residual_shrink=0.7, speaker_shrink=0.0).over(_ROBUST),
    Settings(residual_shrink=0.7, speaker_shrink=0.0, power=0.7).over(_ROBUST),
    # This suits i-vectors, which are close to Gaussian.
    Settings(residual_shrink=0.3),
    # This suits ample data, which needs next to no shrinkage.
    Settings(whitening_shrink=0.0, residual_shrink=0.0).over(_PLAIN_EM),
)
_STANDARD_ERRORS = 1.0  # This is the usual one-standard-error rule of cross-validation.
# Full covariances have so many parameters that they are tied, and EM is stopped early.
_FOR_FULL_COVARIANCES = Settings(tie_loadings=0.5, tie_residuals=0.3, n_iterations=1)


def search(corpus: Corpus, folds: list[Fold], given: Settings, preset: Settings) -> Settings:
    """Choose the settings that `given` leaves open. Those that no candidate sets are `preset`'s."""
    dimension = corpus.utterances.vectors.shape[1]
    # Isotropy is a prior on the speaker covariance that is worth one speaker a dimension.
    speaker_shrink = round(dimension / (dimension + corpus.n_speakers), 2)
    base = Settings(speaker_shrink=speaker_shrink, mean_shrink=1.0).over(preset)
    base = _FOR_FULL_COVARIANCES.over(base) if preset.covariance == "full" else base
    fixed = replace(given, shrink="none", n_components=preset.n_components)
    rows = (fixed.over(_suited(row, corpus, given).over(base)) for row in CANDIDATES)
    candidates = list({as_options(row): row for row in rows}.values())
    if not folds:
        return candidates[0]

    errors = np.array([_errors(folds, row) for row in progress(candidates, "Trying settings")])
    losses = errors - errors[errors.mean(axis=1).argmin()]
    margins = _STANDARD_ERRORS * losses.std(axis=1) / np.sqrt(losses.shape[1])
    chosen = int(np.argmax(losses.mean(axis=1) <= margins))
    log.info("Held-out error %.2f%%, among %d settings.", 100 * errors[chosen].mean(), len(errors))
    return candidates[chosen]


def _suited(row: Settings, corpus: Corpus, given: Settings) -> Settings:
    """Leave out the steps that these data have no use for, or that Kaldi could not run."""
    for_kaldi = given.n_components == 1
    rectified = thinned(corpus.utterances.vectors, 1000).min() >= 0
    return replace(
        row,
        power=row.power if rectified and not for_kaldi else None,
        local_centring=None if for_kaldi else row.local_centring,
        noise_whitening=row.noise_whitening if corpus.has_copies else None,
    )


def _errors(folds: list[Fold], settings: Settings) -> Floats:
    """Each held-out speaker's error rate with these settings.

    The model has one component, which trains quickly and favours the same settings as a mixture.
    """

    def of_fold(fold: Fold) -> Floats:
        single = replace(settings, covariance="shared")
        return fold.held.errors(fold.trainer.fit(single, Alignment.single(len(fold.rows))))

    errors = np.concatenate(parallel_map(of_fold, folds))
    log.debug("%.2f%%: %s", 100 * errors.mean(), " ".join(as_options(settings)))
    return errors

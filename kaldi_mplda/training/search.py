"""`--shrink=auto`: a short greedy search over settings, judged on held-out training speakers.

Few speakers make the judgement noisy, so a change has to win by some standard errors of the
paired difference, and more where the alternative is the safer choice.
"""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.model.preprocessing import STEPS
from kaldi_mplda.parallel import parallel_imap
from kaldi_mplda.progress import progress
from kaldi_mplda.settings import TrainingSettings as Settings
from kaldi_mplda.settings import as_options
from kaldi_mplda.training.held_out import Fold, is_costly
from kaldi_mplda.training.training_set import TrainingSet

log = logging.getLogger(__name__)

_COMMON = Settings(
    n_iterations=1,
    mean_shrink=1.0,
    speaker_gain=1.3,
    tie_loadings=0.5,
    tie_residuals=0.3,
)
_COSINE = Settings(
    whitening_shrink=1.0,
    residual_shrink=1.0,
    speaker_shrink=1.0,
    tie_loadings=1.0,
    tie_residuals=1.0,
)
_STARTS = (
    Settings(whitening_shrink=0.9, residual_shrink=0.9, speaker_shrink=0.6),
    Settings(whitening_shrink=0.5, residual_shrink=0.7, noise_boost=1.0),
    Settings(whitening_shrink=0.2, residual_shrink=0.2, speaker_shrink=0.25),
    Settings(whitening_shrink=0.0, noise_whitening=0.0, speaker_gain=1.0),
)
_LADDERS = {
    "residual_shrink": (0.0, 0.05, 0.2, 0.45, 0.7, 0.9, 1.0),
    "speaker_shrink": (0.0, 0.05, 0.25, 0.6, 1.0),
}
_UNTIED = Settings(tie_loadings=0.0, tie_residuals=0.0)
# Held-out speakers share the training set's domain. What a few speakers show of their own region,
# their mean above all, holds there and nowhere else.
_FEW_SPEAKERS = 100
_FROM_FEW = Settings(mean_shrink=25.0)
_FEW_ERRORS = 0.03  # what so few speakers mend of so few errors may not carry over


def search(data: TrainingSet, folds: list[Fold], given: Settings, preset: Settings) -> Settings:
    """Fill in what `given` leaves open. `preset` has the rest, and K as the data allows it."""
    fixed = replace(given, n_components=None, shrink="none", calibrated=preset.calibrated)
    base = replace(_COMMON.over(preset), noise_whitening=5.0 * data.has_copies)
    if not folds:
        return fixed.over(_STARTS[0].over(base))
    judge = _Judge(folds, fixed)
    base = replace(base, n_components=1)  # one component is quick, and wants the same settings

    starts = [start.over(base) for start in _STARTS]
    best = judge.best_of(starts[1:3])
    best = judge.best_of([best, starts[0] if best is starts[1] else starts[3]])
    if few := len(data.pooled.counts) < _FEW_SPEAKERS:
        best = judge.prefer(starts[0], best, margin=2)
    near_cosine = best is starts[0] or best is starts[1]
    if few:
        best = judge.prefer(_FROM_FEW.over(best), best, margin=3)
    # Asked for one component, stay within what Kaldi's own programs can express.
    for step in STEPS if given.n_components != 1 else ():
        if step.candidates and step.suits(data):
            best = judge.change(best, step.candidates, margin=3 * few)
    for name, ladder in _LADDERS.items():
        rung = int(np.argmin(np.abs(np.array(ladder) - getattr(best, name))))
        near = [Settings(**{name: value}) for value in ladder[max(rung - 1, 0) : rung + 2]]  # type: ignore[arg-type]
        best = judge.change(best, near, margin=2 + few)

    if preset.n_components != 1 and preset.alignment != "hard":
        mixture = replace(best, n_components=preset.n_components)
        if given.alignment in (None, "vector") and preset.preset != "paper":
            learned = replace(mixture, gate="learned")
            # It is the one to beat, which seldom happens, so a costly comparison is left out.
            presumed = not few and is_costly(folds[0].data.corpus)
            mixture = learned if presumed else judge.prefer(mixture, learned, 2 if few else -1)
        if not near_cosine:
            mixture = judge.change(mixture, [_UNTIED], margin=1)
        best = judge.prefer(mixture, best, margin=1) if given.n_components is None else mixture
    if near_cosine or few:
        cosine = _COSINE.over(replace(base, mean_shrink=best.mean_shrink))
        hardly_errs = few and judge.errors(cosine).mean() < _FEW_ERRORS
        best = judge.prefer(cosine, best, margin=5 if hardly_errs else 2)
    log.info(
        "Held-out error %.2f%%, the best of %d settings.",
        100 * judge.errors(best).mean(),
        judge.count,
    )
    if given.n_components is not None or preset.alignment == "hard":
        best = replace(best, n_components=preset.n_components)
    return fixed.over(best)


class _Judge:
    def __init__(self, folds: list[Fold], fixed: Settings) -> None:
        self._folds, self._fixed = folds, fixed
        self._errors: dict[tuple[str, ...], Floats] = {}

    @property
    def count(self) -> int:
        return len(self._errors)

    def errors(self, settings: Settings) -> Floats:
        """One value for each held-out speaker. What the user has fixed always stands."""
        settings = replace(self._fixed.over(settings), snr_thresholds=None, calibrated=False)
        if (options := as_options(settings)) not in self._errors:
            parts = parallel_imap(lambda fold: fold.held.errors(fold.fit(settings)), self._folds)
            label = f"Trying settings {self.count + 1}"
            self._errors[options] = np.concatenate(list(progress(parts, label, len(self._folds))))
            log.debug("%.2f%%: %s", 100 * self._errors[options].mean(), " ".join(options))
        return self._errors[options]

    def best_of(self, candidates: Iterable[Settings]) -> Settings:
        return min(candidates, key=lambda settings: self.errors(settings).mean())

    def prefer(self, safe: Settings, other: Settings, margin: float) -> Settings:
        """`other` if it beats `safe` by more than `margin` standard errors."""
        gains = self.errors(safe) - self.errors(other)
        best = other if gains.mean() > margin * gains.std() / np.sqrt(len(gains)) else safe
        for fold in self._folds:
            fold.data.forget(but_for=self._fixed.over(best))
        return best

    def change(self, now: Settings, changes: Iterable[Settings], margin: float) -> Settings:
        return self.prefer(now, self.best_of(change.over(now) for change in changes), margin)

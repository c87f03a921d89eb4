"""`--shrink=auto`: a short greedy search over recipes, judged on held-out training speakers.

Few speakers make the judgement noisy, so a change has to win by some standard errors of the
paired difference, and more where the alternative is the safer choice.
"""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.held_out import MIN_SPEAKERS, Fold, make_folds
from kaldi_mplda.model.training_set import TrainingSet
from kaldi_mplda.parallel import parallel_imap
from kaldi_mplda.progress import progress
from kaldi_mplda.recipe import Recipe

log = logging.getLogger(__name__)

_COMMON = Recipe(
    n_iterations=3,
    mean_shrink=1.0,
    noise_whitening=5.0,
    speaker_gain=1.3,
    tie_loadings=0.5,
    tie_residuals=0.3,
)
_COSINE = Recipe(
    whitening_shrink=1.0,
    residual_shrink=1.0,
    speaker_shrink=1.0,
    tie_loadings=1.0,
    tie_residuals=1.0,
)
_STARTS = (
    Recipe(whitening_shrink=0.9, residual_shrink=0.9, speaker_shrink=0.6),
    Recipe(whitening_shrink=0.5, residual_shrink=0.7, noise_boost=1.0),
    Recipe(whitening_shrink=0.2, residual_shrink=0.2, speaker_shrink=0.25),
    Recipe(whitening_shrink=0.0, speaker_gain=1.0),
)
_CROWDINGS = Recipe(crowding=0.08, crowding_own=1.0), Recipe(crowding=0.05, crowding_own=0.25)
_LADDERS = {
    "residual_shrink": (0.0, 0.05, 0.2, 0.45, 0.7, 0.9, 1.0),
    "speaker_shrink": (0.0, 0.05, 0.25, 0.6, 1.0),
}
_UNTIED = Recipe(n_iterations=10, tie_loadings=0.0, tie_residuals=0.0)


def select(data: TrainingSet, gate: Gate, gamma: Floats, given: Recipe, preset: Recipe) -> Recipe:
    """Fill in what `given` leaves open. `preset` has the rest, and K as the data allows it."""
    fixed = replace(given, n_components=None, shrink="none")
    base = _COMMON.over(preset)
    folds = make_folds(data, gate, gamma)
    if not folds:
        log.info("Holding out takes %d speakers with 2 recordings; shrinking firmly.", MIN_SPEAKERS)
        return fixed.over(_STARTS[0].over(base))
    search = _Search(folds, fixed)
    base = replace(base, n_components=1)  # one component is quick, and wants the same settings

    best = search.best_of(start.over(base) for start in _STARTS)
    # Asked for one component, stay within what Kaldi's own programs can express.
    if given.n_components != 1:
        best = search.change(best, [Recipe(local_centring=0.7)], margin=0)
        if data.utterances.vectors.min() >= 0:
            best = search.change(best, [Recipe(power=0.7)], margin=0)
        best = search.change(best, _CROWDINGS, margin=-1)
        # This shifts scores by kind of speaker, so it pays only once crowding evens that out.
        best = search.change(best, [Recipe(local_whitening=0.15)], margin=0)
    if data.has_copies:  # copies that are not marked would sway this step
        best = search.change(best, [Recipe(noise_boost=float(not best.noise_boost))], margin=1)
    for name, ladder in _LADDERS.items():
        rung = int(np.argmin(np.abs(np.array(ladder) - getattr(best, name))))
        near = [Recipe(**{name: value}) for value in ladder[max(rung - 1, 0) : rung + 2]]  # type: ignore[arg-type]
        best = search.change(best, near, margin=2)

    if preset.n_components != 1 and preset.alignment != "hard":
        mixture = search.change(
            replace(best, n_components=preset.n_components), [_UNTIED], margin=1
        )
        free = given.n_components is None
        best = search.prefer(mixture, best, margin=1) if free else mixture
    best = search.prefer(_COSINE.over(base), best, margin=2)
    log.info(
        "Held-out error %.2f%%, the best of %d recipes.",
        100 * search.errors(best).mean(),
        search.count,
    )
    if given.n_components is not None or preset.alignment == "hard":
        best = replace(best, n_components=preset.n_components)
    return fixed.over(best)


class _Search:
    def __init__(self, folds: list[Fold], fixed: Recipe) -> None:
        self._folds, self._fixed = folds, fixed
        self._errors: dict[Recipe, Floats] = {}

    @property
    def count(self) -> int:
        return len(self._errors)

    def errors(self, recipe: Recipe) -> Floats:
        """One value for each held-out speaker. What the user has fixed always stands."""
        recipe = replace(self._fixed.over(recipe), snr_thresholds=None)
        if recipe not in self._errors:
            parts = parallel_imap(lambda fold: fold.errors(recipe), self._folds)
            label = f"Trying recipe {self.count + 1}"
            self._errors[recipe] = np.concatenate(list(progress(parts, label, len(self._folds))))
            log.debug(
                "%.2f%%: %s", 100 * self._errors[recipe].mean(), " ".join(recipe.as_options())
            )
        return self._errors[recipe]

    def best_of(self, recipes: Iterable[Recipe]) -> Recipe:
        return min(recipes, key=lambda recipe: self.errors(recipe).mean())

    def prefer(self, safe: Recipe, other: Recipe, margin: float) -> Recipe:
        """`other` if it beats `safe` by more than `margin` standard errors."""
        gains = self.errors(safe) - self.errors(other)
        return other if gains.mean() > margin * gains.std() / np.sqrt(len(gains)) else safe

    def change(self, now: Recipe, changes: Iterable[Recipe], margin: float) -> Recipe:
        return self.prefer(now, self.best_of(change.over(now) for change in changes), margin)

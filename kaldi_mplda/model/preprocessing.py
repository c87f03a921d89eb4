"""What happens to a raw vector before the mixture sees it: a list of steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

from kaldi_mplda.arrays import Floats
from kaldi_mplda.model.local_steps import Crowding, LocalCentring, LocalWhitening
from kaldi_mplda.model.steps import (
    SINGLE_PRECISION_GAIN,
    Centring,
    Lda,
    LengthNormalisation,
    LinearStep,
    Power,
    Step,
    Whitening,
)
from kaldi_mplda.parallel import cached_property

# These are all the kinds of step, in the order in which training puts them.
STEPS: tuple[type[Step], ...] = (
    Centring,
    Power,
    Whitening,
    LengthNormalisation,
    LocalCentring,
    LocalWhitening,
    Crowding,
    Lda,
)

Kind = TypeVar("Kind", bound=Step)


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """Steps, applied in order. In a trained model, the first is always `Centring`."""

    steps: tuple[Step, ...] = ()

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __call__(self, vectors: Floats) -> Floats:
        for step in self.steps:
            vectors = step(vectors)
        return vectors

    def then(self, step: Step) -> "Preprocessing":
        return Preprocessing((*self.steps, step))

    def find(self, kind: type[Kind]) -> Kind | None:
        return next((step for step in self.steps if isinstance(step, kind)), None)

    @property
    def centre(self) -> Floats:
        return self.steps[0].arrays()["centre"]

    def centred_on(self, mean: Floats) -> "Preprocessing":
        rest = self.steps[isinstance(self.steps[0], Centring) :]
        return Preprocessing((Centring(mean.astype(float)), *rest))

    def whiten(self, vectors: Floats) -> Floats:
        """Apply the steps that come before length normalisation."""
        steps = takewhile(lambda step: not isinstance(step, LengthNormalisation), self.steps)
        return Preprocessing(tuple(steps))(vectors)

    @cached_property
    def quick(self) -> "Preprocessing":
        """These steps in single precision, or unchanged if that would lose accuracy.

        Vectors that come in double precision keep it in both cases.
        """
        if not all(step.well_conditioned for step in self if isinstance(step, LinearStep)):
            return self
        # Rounding the centre moves every vector the same way, so it has to be small once whitened.
        if whitening := self.find(Whitening):
            origin = power.offset if (power := self.find(Power)) else self.centre
            if abs(whitening(origin)).max() > SINGLE_PRECISION_GAIN:
                return self
        return Preprocessing(tuple(step.single for step in self))

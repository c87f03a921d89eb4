"""What a preprocessing step is."""

from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.settings import TrainingSettings

if TYPE_CHECKING:
    from kaldi_mplda.training.training_set import TrainingSet


def stored(token: str, shape: str) -> Any:
    """Declare an array of a step: its token in the model file, and its shape.

    D is the dimension that the step is given. Any other letter is a size that has to be the same
    throughout the step, and "JD" is a product.
    """
    return field(metadata={"token": token, "shape": shape.split()})


@dataclass(frozen=True, eq=False)
class Step:
    """One preprocessing step: it fits itself, applies itself, and names its arrays' tokens."""

    name: ClassVar[str]  # in the model file and in ivector-mplda-info
    seen_by_em: ClassVar[bool] = True  # if not, it corrects vectors for a finished mixture
    candidates: ClassVar[tuple[TrainingSettings, ...]] = ()  # for the search to try

    @classmethod
    def fit(cls, data: "TrainingSet", settings: TrainingSettings) -> "Step | None":
        """`data` has been through the steps before this one. None leaves this step out."""
        return cls()

    @classmethod
    def suits(cls, data: "TrainingSet") -> bool:
        """Whether the candidates are worth trying on this raw data."""
        return True

    def __call__(self, x: Floats) -> Floats:
        """Transform (n, D) vectors, in the precision that they and the step's arrays have."""
        raise NotImplementedError

    def anonymous(self, x: Floats) -> "Step":
        """A like step that stores no single speaker. `x` is some of its input."""
        return self

    @property
    def only_shifts(self) -> bool:
        """Whether covariances stay as they were, so that training need not gather them again."""
        return False

    def arrays(self) -> dict[str, Floats]:
        return {array.name: getattr(self, array.name) for array in fields(self)}

    @cached_property
    def single(self) -> "Step":
        """This step in single precision."""
        return replace(self, **{k: v.astype(np.float32) for k, v in self.arrays().items()})

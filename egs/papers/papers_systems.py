"""The systems that the two papers compare. All are trained with the paper preset."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class System:
    """A row of a table. Systems may share a model, and differ in how they score."""

    name: str
    model: str
    training: dict[str, Any]
    scoring: dict[str, Any] = field(default_factory=dict)


def hard_decision(*thresholds: int) -> System:
    """With no thresholds, the limits lie where the SNR components cross."""
    name = f"hard {','.join(map(str, thresholds)) or 'by the gate'}"
    return System(name, "hard", {"alignment": "hard"}, {"snr_thresholds": thresholds or None})


def soft_decision(size: int, top: int | None = None) -> System:
    name = f"K = {size} " + (f"top-{top}" if top else "exact")
    return System(name, f"k{size}", {"n_components": size}, {"top_n": top or size})


PLDA = System("K = 1", "k1", {"n_components": 1})
HARD = [hard_decision(*thresholds) for thresholds in ((0, 15), (0, 25), (0, 30), (5, 25))]
SIZES = (2, 3, 4)

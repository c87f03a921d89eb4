"""The settings of training. It imports nothing heavy, so that `--help` can read it."""

from dataclasses import dataclass, fields, replace
from numbers import Integral, Real

from kaldi_mplda.errors import InputError
from kaldi_mplda.limits import MAX_COMPONENTS, MAX_DIMENSION, MAX_ITERATIONS

CHOICES = {
    "preset": ("default", "paper"),
    "shrink": ("auto", "none"),
    "alignment": ("snr", "hard", "vector", "posteriors"),
    "pooling": ("posterior", "average"),
}
COUNTS = {
    "n_components": (1, MAX_COMPONENTS),
    "n_factors": (1, MAX_DIMENSION),
    "lda_dim": (0, MAX_DIMENSION),
    "n_iterations": (0, MAX_ITERATIONS),
}
# Every other number is a share, from 0 to 1.
FACTORS = {
    "power": (0.1, 1),
    "noise_whitening": (0, 100),
    "noise_boost": (0, 100),
    "speaker_gain": (0.01, 100),
}
FLAGS = {
    "n_components": "num-components",
    "n_factors": "num-factors",
    "n_iterations": "num-em-iters",
}


@dataclass(frozen=True)
class Recipe:
    """The options of `ivector-mplda-train`; docs/commands.md explains each.

    None leaves a setting to the preset or, under shrink="auto", to held-out speakers.
    """

    n_components: int | None = None
    n_factors: int | None = None
    lda_dim: int | None = None
    n_iterations: int | None = None
    preset: str | None = None
    shrink: str | None = None
    alignment: str | None = None
    pooling: str | None = None
    snr_thresholds: tuple[float, ...] | None = None
    power: float | None = None
    mean_shrink: float | None = None
    whitening_shrink: float | None = None
    noise_whitening: float | None = None
    local_centring: float | None = None
    local_whitening: float | None = None
    crowding: float | None = None
    crowding_own: float | None = None
    tie_loadings: float | None = None
    tie_residuals: float | None = None
    noise_boost: float | None = None
    residual_shrink: float | None = None
    speaker_shrink: float | None = None
    speaker_gain: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if name in CHOICES:
                if value not in CHOICES[name]:
                    raise InputError(f"{name} must be one of {CHOICES[name]}, not {value!r}")
            elif name != "snr_thresholds":
                (low, high), whole = bounds(name), name in COUNTS
                if not isinstance(value, Integral if whole else Real) or not low <= value <= high:  # type: ignore[operator]
                    kind = "a whole number" if whole else "a number"
                    raise InputError(f"{name} must be {kind} from {low} to {high}, not {value!r}")

    def given(self) -> dict[str, object]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def over(self, defaults: "Recipe") -> "Recipe":
        """Fill what is left open from `defaults`."""
        return replace(defaults, **self.given())  # type: ignore[arg-type]

    def as_options(self) -> tuple[str, ...]:
        """The fewest command-line options that give this recipe."""
        usual = (PAPER if self.preset == "paper" else PLAIN).given() | {"preset": "default"}
        return tuple(
            f"--{flag(name)}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in self.given().items()
            if value != () and (value != usual.get(name) or name == "n_components")
        )


def bounds(name: str) -> tuple[float, float]:
    return COUNTS.get(name) or FACTORS.get(name) or (0, 1)


def flag(name: str) -> str:
    return FLAGS.get(name, name.replace("_", "-"))


PLAIN = Recipe(
    n_components=3,
    lda_dim=0,
    n_iterations=10,
    preset="default",
    shrink="auto",
    alignment="snr",
    pooling="posterior",
    power=1.0,
    mean_shrink=0.0,
    whitening_shrink=0.5,
    noise_whitening=0.0,
    local_centring=0.0,
    local_whitening=0.0,
    crowding=0.0,
    crowding_own=1.0,
    tie_loadings=0.0,
    tie_residuals=0.0,
    noise_boost=0.0,
    residual_shrink=0.0,
    speaker_shrink=0.0,
    speaker_gain=1.0,
)
PAPER = Recipe(
    n_factors=150,
    lda_dim=200,
    preset="paper",
    shrink="none",
    pooling="average",
    whitening_shrink=0.0,
).over(PLAIN)

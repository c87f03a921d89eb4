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
SHARES = ("whitening_shrink", "residual_shrink", "speaker_shrink", "tie_loadings", "tie_residuals")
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
    whitening_shrink: float | None = None
    residual_shrink: float | None = None
    speaker_shrink: float | None = None
    tie_loadings: float | None = None
    tie_residuals: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if name in CHOICES and value not in CHOICES[name]:
                raise InputError(f"{name} must be one of {CHOICES[name]}, not {value!r}")
            kind, (low, high) = (Integral, COUNTS[name]) if name in COUNTS else (Real, (0, 1))
            fits = isinstance(value, kind) and low <= float(value) <= high
            if (name in COUNTS or name in SHARES) and not fits:
                whole = "a whole number " * (name in COUNTS)
                raise InputError(f"{name} must be {whole}from {low} to {high}, not {value!r}")

    def given(self) -> dict[str, object]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def over(self, defaults: "Recipe") -> "Recipe":
        """Fill what is left open from `defaults`."""
        return replace(defaults, **self.given())  # type: ignore[arg-type]

    def as_options(self) -> tuple[str, ...]:
        """The command-line options that give this recipe."""
        return tuple(
            f"--{flag(name)}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in self.given().items()
            if value != ()
        )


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
    whitening_shrink=0.5,
    residual_shrink=0.0,
    speaker_shrink=0.0,
    tie_loadings=0.0,
    tie_residuals=0.0,
)
PAPER = Recipe(
    n_factors=150,
    lda_dim=200,
    preset="paper",
    shrink="none",
    pooling="average",
    whitening_shrink=0.0,
).over(PLAIN)

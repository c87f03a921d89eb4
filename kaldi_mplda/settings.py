"""Every setting of training and scoring, declared once with its default, range and help.

The commands' options and the Python docstrings are made from these declarations. The module
imports nothing heavy, so that `--help` is quick.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from kaldi_mplda.errors import InputError, quoted
from kaldi_mplda.limits import MAX_COMPONENTS, MAX_DIMENSION, MAX_ITERATIONS

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


ALIGNMENTS = ("snr", "hard", "vector", "posteriors")
COVARIANCES = ("shared", "full")
POOLINGS = ("posterior", "average")


@dataclass(frozen=True)
class Setting:
    """What a setting means, and which values it takes. A `kind` of list is a list of numbers."""

    help: str
    kind: type = float
    low: float = 0
    high: float = 1
    choices: Sequence[str] = ()
    default: Any = None
    option: str | None = None  # on the command line, if not the name with hyphens
    advanced: bool = True

    def check(self, name: str, value: Any) -> None:
        if self.choices and value not in self.choices:
            raise InputError(f"{name} must be one of {self.choices}, not {value!r}")
        if self.kind is bool and value not in (True, False):
            raise InputError(f"{name} must be True or False, not {value!r}")
        if self.kind in (int, float):
            kind, wanted = (Integral, "a whole number") if self.kind is int else (Real, "a number")
            if not isinstance(value, kind) or not self.low <= value <= self.high:  # type: ignore[operator]
                raise InputError(
                    f"{name} must be {wanted} from {self.low} to {self.high}, not {value!r}"
                )


def _setting(help: str, *details: Any, **named: Any) -> Any:
    setting = Setting(help, *details, **named)
    return field(default=setting.default, metadata={"setting": setting})


def declared(group: type) -> dict[str, Setting]:
    """The settings of `TrainingSettings` or `ScoringSettings`, by name."""
    return {f.name: f.metadata["setting"] for f in fields(group) if f.metadata}


def option_name(name: str) -> str:
    """How a setting is spelt on the command line."""
    return (TRAINING | SCORING)[name].option or name.replace("_", "-")


@dataclass(eq=False)
class _Checked:
    def __post_init__(self) -> None:
        for name, setting in declared(type(self)).items():
            if (value := getattr(self, name)) is not None:
                setting.check(name, value)


@dataclass(eq=False)
class TrainingSettings(_Checked):
    """How to train. None leaves a setting to the preset or to held-out speakers."""

    n_components: int | None = _setting(
        "K; unset, it is 3",
        *(int, 1, MAX_COMPONENTS),
        option="num-components",
        advanced=False,
    )
    _: KW_ONLY
    n_factors: int | None = _setting(
        "M; unset, it is the dimension, or 150 for the paper preset",
        *(int, 1, MAX_DIMENSION),
        option="num-factors",
    )
    lda_dim: int | None = _setting(
        "LDA and WCCN to this dimension; unset or 0, none, or 200 for the paper preset",
        *(int, 0, MAX_DIMENSION),
    )
    n_iterations: int | None = _setting(
        "EM iterations; unset, 10, or 1 for full covariances that are shrunk",
        *(int, 0, MAX_ITERATIONS),
        option="num-em-iters",
    )
    preset: str | None = _setting(
        "default, or paper for the papers' preprocessing and sizes; other settings override it",
        str,
        choices=("default", "paper"),
        advanced=False,
    )
    shrink: str | None = _setting(
        "auto (unset settings are chosen on held-out speakers; the default) or none (plain EM)",
        str,
        choices=("auto", "none"),
        advanced=False,
    )
    alignment: str | None = _setting(
        "What weighs the components: snr (the SNR alone), hard, vector (no SNR) or posteriors. "
        "Unset, it is a learned gate on all that is known, or snr if shrink=none",
        str,
        choices=ALIGNMENTS,
        advanced=False,
    )
    covariance: str | None = _setting(
        "shared (all components are diagonal in one basis) or full (the papers' matrices). "
        "Unset, it is shared, or full for shrink=none, the paper preset and the hard decision",
        str,
        choices=COVARIANCES,
        advanced=False,
    )
    gate: str | None = _setting(
        "plain (SNR alone, or clusters of vectors) or learned (all that is known of an utterance)",
        str,
        choices=("plain", "learned"),
    )
    calibrated: bool | None = _setting(
        "Store a calibration; unset, true unless shrink=none, the paper preset or K = 1 is given",
        bool,
    )
    pooling: str | None = _setting(
        "How enrolment utterances combine: posterior (the default) or average (the papers' way)",
        str,
        choices=POOLINGS,
    )
    snr_thresholds: "ArrayLike | None" = _setting(
        "For the hard decision: K-1 limits in dB, such as 12,25", list
    )
    balanced: bool | None = _setting(
        "Limit the weight of the largest speakers; unset, true unless shrink=none", bool
    )
    power: float | None = _setting("Raise each raw value to this power, keeping its sign", low=0.1)
    mean_shrink: float | None = _setting(
        "Multiple of their sampling error taken off the means", high=100
    )
    whitening_shrink: float | None = _setting("From full whitening (0) to none (1)")
    noise_whitening: float | None = _setting(
        "Weight of the covariance among noisy copies in the whitening", high=100
    )
    local_centring: float | None = _setting("Share of the nearby cluster's centre to subtract")
    local_whitening: float | None = _setting(
        "How far to even out covariances that differ by kind of speaker"
    )
    crowding: float | None = _setting("How much a vector among many speakers is lengthened")
    crowding_own: float | None = _setting("Weight of a vector's own term in its crowding")
    tie_loadings: float | None = _setting("Share by which loadings move toward the pooled ones")
    tie_residuals: float | None = _setting("Share by which residuals move toward the pooled one")
    noise_boost: float | None = _setting(
        "Multiple of the covariance among noisy copies to add to the residuals", high=100
    )
    residual_shrink: float | None = _setting("Share by which residuals move toward isotropy")
    speaker_shrink: float | None = _setting("The same for the speaker covariances")
    speaker_gain: float | None = _setting("Factor on the speaker covariances", low=0.01, high=100)

    def given(self) -> dict[str, Any]:
        """The settings that are not left open."""
        return {name: value for name in TRAINING if (value := getattr(self, name)) is not None}

    def over(self, defaults: "TrainingSettings") -> "TrainingSettings":
        """Fill what is left open from `defaults`."""
        return replace(defaults, **self.given())


@dataclass(eq=False)
class ScoringSettings(_Checked):
    """How to score, but for the arrays and objects that the commands read from files."""

    top_n: int | None = _setting(
        "Components kept per utterance; 1 is fastest, unset is exact", int, 1, math.inf
    )
    missing_snr: str = _setting(
        "An utterance with no SNR: fail, or prior (its vector alone picks its component)",
        str,
        choices=("fail", "prior"),
        default="fail",
        advanced=False,
    )
    raw_scores: bool = _setting(
        "Leave out the calibration that the model stores", bool, default=False, advanced=False
    )
    snr_thresholds: "ArrayLike | None" = _setting(
        "Other limits in dB for a hard-decision model, such as 12,25", list
    )
    cohort_top: int | None = _setting(
        "Highest cohort scores that normalise each side; unset, 100, or for a trained model "
        "4% of the cohort's speakers if they are given",
        int,
        2,
        math.inf,
    )
    cohort_size: int | None = _setting(
        "A larger cohort is sampled down to this; unset, 5,000, or 50,000 for the cosine",
        int,
        2,
        math.inf,
    )
    cohort_weight: float | None = _setting(
        "How far to normalise; unset, 1, or 0.5 for a model with calibration or crowding"
    )
    normalize_length: bool = _setting(
        "For Kaldi's <Plda> only: as in ivector-plda-scoring", bool, default=True
    )
    simple_length_normalization: bool = _setting(
        "For Kaldi's <Plda> only: scale to sqrt(dim)", bool, default=False
    )


TRAINING, SCORING = declared(TrainingSettings), declared(ScoringSettings)

_NUMBERS: dict[str, Any] = {
    name: 0.0 for name, setting in TRAINING.items() if setting.kind is float
}
_NUMBERS |= {"power": 1.0, "whitening_shrink": 0.5, "crowding_own": 1.0, "speaker_gain": 1.0}
PLAIN = TrainingSettings(
    **_NUMBERS,
    n_components=3,
    lda_dim=0,
    n_iterations=10,
    preset="default",
    shrink="auto",
    alignment="snr",
    covariance="full",
    pooling="posterior",
    gate="plain",
    calibrated=False,
    balanced=False,
)
PAPER = TrainingSettings(
    n_factors=150,
    lda_dim=200,
    preset="paper",
    shrink="none",
    pooling="average",
    whitening_shrink=0.0,
).over(PLAIN)


def preset_of(settings: TrainingSettings) -> TrainingSettings:
    """The values that `settings` leaves open take these, unless they are searched for."""
    return PAPER if settings.preset == "paper" else PLAIN


def as_options(settings: TrainingSettings) -> tuple[str, ...]:
    """The fewest command-line options that give these settings."""
    usual = replace(preset_of(settings), preset="default", n_components=None).given()
    spelt = {name: _spelt(name, value) for name, value in settings.given().items()}
    return tuple(
        f"--{option_name(name)}={text}"
        for name, text in spelt.items()
        if text and (name not in usual or text != _spelt(name, usual[name]))
    )


def from_options(options: Iterable[str]) -> TrainingSettings:
    """Undo `as_options`."""
    names, values = {f"--{option_name(name)}": name for name in TRAINING}, dict[str, Any]()
    parsers: dict[type, Callable[[str], Any]] = {
        list: lambda text: tuple(map(float, text.split(","))),
        bool: {"true": True, "false": False}.__getitem__,
    }
    for option in options:
        written, _, text = option.partition("=")
        try:
            kind = TRAINING[names[written]].kind
            values[names[written]] = parsers.get(kind, kind)(text)
        except (KeyError, ValueError):
            raise InputError(f"{quoted(option)} is not an option of training") from None
    return TrainingSettings(**values)


def _spelt(name: str, value: Any) -> str:
    kind = TRAINING[name].kind
    return ",".join(map(str, value)) if kind is list else str(kind(value)).lower()

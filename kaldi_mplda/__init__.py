"""SNR-dependent mixture of PLDA: a speaker-verification back end for Kaldi users."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kaldi_mplda.errors import DataWarning, InputError

if TYPE_CHECKING:
    from kaldi_mplda.estimator import MixturePlda
    from kaldi_mplda.kaldi.calibration_file import load_calibration, save_calibration
    from kaldi_mplda.parallel import num_threads
    from kaldi_mplda.utterances import Utterances

__version__ = "0.1.0"
__all__ = [
    "DataWarning",
    "InputError",
    "MixturePlda",
    "Utterances",
    "load_calibration",
    "num_threads",
    "save_calibration",
]

# These load on first use, so that a command can set its thread limits before NumPy starts.
_HOMES = {
    "MixturePlda": "estimator",
    "Utterances": "utterances",
    "load_calibration": "kaldi.calibration_file",
    "num_threads": "parallel",
    "save_calibration": "kaldi.calibration_file",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

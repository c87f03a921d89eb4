"""SNR-dependent mixture of PLDA: a speaker-verification back end for Kaldi users."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kaldi_mplda.errors import DataWarning, InputError

if TYPE_CHECKING:
    from kaldi_mplda.enrollment import Enrollment
    from kaldi_mplda.estimator import MixturePlda
    from kaldi_mplda.extraction.extractor import Extractor
    from kaldi_mplda.formats.calibration_file import (
        load_calibration,
        load_fusion,
        save_calibration,
        save_fusion,
    )
    from kaldi_mplda.formats.rttm import Diarization
    from kaldi_mplda.parallel import num_threads
    from kaldi_mplda.scores.calibration import Quality
    from kaldi_mplda.scores.fusion import Fusion, fit_fusion
    from kaldi_mplda.utterances import Utterances

__version__ = "0.3.0"
__all__ = [
    "DataWarning",
    "Diarization",
    "Enrollment",
    "Extractor",
    "Fusion",
    "InputError",
    "MixturePlda",
    "Quality",
    "Utterances",
    "fit_fusion",
    "load_calibration",
    "load_fusion",
    "num_threads",
    "save_calibration",
    "save_fusion",
]

# These load on first use, so that a command can set its thread limits before NumPy starts.
_HOMES = {
    "Diarization": "formats.rttm",
    "Enrollment": "enrollment",
    "Extractor": "extraction.extractor",
    "Fusion": "scores.fusion",
    "MixturePlda": "estimator",
    "Quality": "scores.calibration",
    "fit_fusion": "scores.fusion",
    "load_fusion": "formats.calibration_file",
    "save_fusion": "formats.calibration_file",
    "Utterances": "utterances",
    "load_calibration": "formats.calibration_file",
    "num_threads": "parallel",
    "save_calibration": "formats.calibration_file",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

"""Measure the SNR of speech, and add noise to it. Arrays in, arrays out."""

from kaldi_mplda.audio.augment import NoiseMixer, SnrRange
from kaldi_mplda.audio.decisions import VadDecisions
from kaldi_mplda.audio.g712 import g712_filter
from kaldi_mplda.audio.mix import NoisyCopy, add_noise
from kaldi_mplda.audio.p56 import SpeechLevel, active_level
from kaldi_mplda.audio.samples import to_int16
from kaldi_mplda.audio.snr import (
    Caveat,
    SnrMeter,
    SnrReading,
    Unmeasurable,
    measure_snr,
    measure_snrs,
)
from kaldi_mplda.audio.spans import Span, measure_spans

__all__ = [
    "Caveat",
    "NoiseMixer",
    "NoisyCopy",
    "SnrMeter",
    "SnrRange",
    "SnrReading",
    "Span",
    "SpeechLevel",
    "Unmeasurable",
    "VadDecisions",
    "active_level",
    "add_noise",
    "g712_filter",
    "measure_snr",
    "measure_snrs",
    "measure_spans",
    "to_int16",
]

"""SNR-dependent mixture of PLDA: a speaker-verification back end for Kaldi users."""

__version__ = "0.1.0"

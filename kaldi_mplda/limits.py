"""Sizes past which input is refused, each well above what users bring."""

from kaldi_mplda.errors import InputError

MAX_DIMENSION = 4096
MAX_HELD_OUT_DIMENSION = 2048  # The search and the calibration hold some 200 D × D matrices.
MAX_FACTORS = 2 * MAX_DIMENSION
MAX_COMPONENTS = 32
MAX_KEY_BYTES = 4096
MAX_ITERATIONS = 10_000
MAX_SNR_DB = 1e6
MAX_SECONDS = 1e7
MAX_GROUPS = 10_000  # An evaluation measures each group of tests, and reports it in a row.
MAX_SEGMENTS = 50_000  # Dense scoring holds a score for every pair of one recording's segments.
MAX_CLUSTERED_SEGMENTS = 30_000  # Average linkage takes 12 bytes for each pair that it merges from.
MAX_WINDOWS = 500_000  # At a shift of 0.25 s, this is one recording with 34 hours of speech.
MAX_OVERLAPS = 50 * MAX_WINDOWS  # This counts the pairs of a recording's windows that share audio.
MAX_RECORDING_SPEAKERS = 3000  # Diarization compares every window with every speaker.


def check_dimension(dimension: int) -> None:
    if not 1 <= dimension <= MAX_DIMENSION:
        raise InputError(f"the dimension is {dimension}, but must be 1 to {MAX_DIMENSION}")


def check_components(count: int) -> None:
    if not 1 <= count <= MAX_COMPONENTS:
        raise InputError(f"there are {count} components, but there must be 1 to {MAX_COMPONENTS}")

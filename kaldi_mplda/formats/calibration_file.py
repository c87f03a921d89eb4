"""The calibration file and the fusion file. docs/model-files.md gives their layouts."""

from dataclasses import astuple
from os import PathLike, fspath

import numpy as np

from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.formats.envelope import (
    begin_file,
    open_file,
    read_array,
    read_choice,
    read_version,
)
from kaldi_mplda.kaldi.objects import Reader, Writer
from kaldi_mplda.kaldi.streams import display_name, open_output
from kaldi_mplda.scores.calibration import Calibration
from kaldi_mplda.scores.fusion import Fusion
from kaldi_mplda.scores.ranges import ScoreRange
from kaldi_mplda.scoring.binding import ENROLMENTS, BoundCalibration

VERSION, FUSION_VERSION = 2, 2
_ARRAYS = {
    "pivot": ("<Pivot>", 1),
    "floor": ("<Floor>", 1),
    "log_slope": ("<LogSlope>", None, None),
    "offset": ("<Offset>", None, None),
    "enroll_ranges": ("<EnrollRanges>", None, None),
    "test_ranges": ("<TestRanges>", None, None),
}


def load_calibration(path: str | PathLike[str]) -> BoundCalibration:
    """Read a calibration file, by any `path` that a command takes."""
    reader = _open(fspath(path), "<MpldaCalibration>", "calibration")
    with naming(display_name(fspath(path))):
        version = read_version(reader, VERSION)
        valid_for = dict(word.partition("=")[::2] for word in reader.field("<ValidFor>").tokens())
        if version == 1:
            enrolment = "several" if reader.field("<PooledEnrollment>").integer() else "one"
        else:
            enrolment = read_choice(reader, "<Enrollment>", [*ENROLMENTS, "one", "several"])
        return BoundCalibration(_read_rest(reader, "</MpldaCalibration>"), valid_for, enrolment)


def save_calibration(
    bound: BoundCalibration, path: str | PathLike[str], binary: bool = False
) -> None:
    """Write `bound`, which `MixturePlda.calibrate` returns, to `path`, as text unless `binary`."""
    writer = begin_file("<MpldaCalibration>", VERSION, binary)
    writer.field("<ValidFor>", [f"{name}={value}" for name, value in bound.valid_for.items()])
    writer.field("<Enrollment>", bound.enrolment)
    _write_rest(writer, bound.calibration, "</MpldaCalibration>", fspath(path))


def load_fusion(path: str | PathLike[str]) -> Fusion:
    """Read a fusion file, by any `path` that a command takes."""
    reader = _open(fspath(path), "<MpldaFusion>", "fusion")
    with naming(display_name(fspath(path))):
        version = read_version(reader, FUSION_VERSION)
        weights = read_array(reader, "<Weights>", None)
        rows = read_array(reader, "<ScoreRanges>", len(weights), 4).tolist() if version > 1 else []
        ranges = tuple(ScoreRange(*row) for row in rows)
        return Fusion(weights, _read_rest(reader, "</MpldaFusion>"), ranges)


def save_fusion(fusion: Fusion, path: str | PathLike[str], binary: bool = False) -> None:
    """Write `fusion`, which `fit_fusion` returns, to `path`, as text unless `binary`."""
    # A fusion that came from a file of version 1 has no ranges, so it keeps that version.
    writer = begin_file("<MpldaFusion>", FUSION_VERSION if fusion.ranges else 1, binary)
    writer.field("<Weights>", fusion.weights)
    if fusion.ranges:
        writer.field("<ScoreRanges>", np.array([astuple(each) for each in fusion.ranges]))
    _write_rest(writer, fusion.calibration, "</MpldaFusion>", fspath(path))


def _open(name: str, first: str, kind: str) -> Reader:
    reader, token = open_file(name)
    if token != first.encode():
        raise InputError(f"{display_name(name)}: not a {kind}: it starts with {quoted(token)}")
    return reader


def _read_rest(reader: Reader, last: str) -> Calibration:
    arrays = {name: read_array(reader, token, *shape) for name, (token, *shape) in _ARRAYS.items()}  # type: ignore[arg-type]
    reader.field(last)
    return Calibration(**arrays)


def _write_rest(writer: Writer, calibration: Calibration, last: str, name: str) -> None:
    for array, (token, *_) in _ARRAYS.items():
        writer.field(str(token), getattr(calibration, array))
    writer.token(last)
    with open_output(name) as stream:
        stream.write(writer.data)

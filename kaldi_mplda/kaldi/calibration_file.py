"""The calibration file. docs/model-files.md gives the layout."""

from os import PathLike, fspath

from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.inference.binding import ENROLMENTS, BoundCalibration
from kaldi_mplda.kaldi.envelope import begin_file, open_file, read_array, read_choice, read_version
from kaldi_mplda.kaldi.streams import display_name, open_output
from kaldi_mplda.scores.calibration import Calibration

VERSION = 2
_MATRICES = {
    "log_slope": "<LogSlope>",
    "offset": "<Offset>",
    "enroll_ranges": "<EnrollRanges>",
    "test_ranges": "<TestRanges>",
}


def load_calibration(path: str | PathLike[str]) -> BoundCalibration:
    """Read a calibration file, by any `path` that a command takes."""
    reader, token = open_file(fspath(path))
    with naming(display_name(fspath(path))):
        if token != b"<MpldaCalibration>":
            raise InputError(f"not a calibration: it starts with {quoted(token)}")
        version = read_version(reader, VERSION)
        valid_for = dict(word.partition("=")[::2] for word in reader.field("<ValidFor>").tokens())
        if version == 1:
            enrolment = "several" if reader.field("<PooledEnrollment>").integer() else "one"
        else:
            enrolment = read_choice(reader, "<Enrollment>", [*ENROLMENTS, "one", "several"])
        pivot = read_array(reader, "<Pivot>", 1)
        floor = read_array(reader, "<Floor>", 1)
        matrices = {
            name: read_array(reader, label, None, None) for name, label in _MATRICES.items()
        }
        reader.field("</MpldaCalibration>")
        return BoundCalibration(Calibration(pivot, floor, **matrices), valid_for, enrolment)


def save_calibration(
    bound: BoundCalibration, path: str | PathLike[str], binary: bool = False
) -> None:
    """Write `bound`, which `MixturePlda.calibrate` returns, to `path`, as text unless `binary`."""
    writer = begin_file("<MpldaCalibration>", VERSION, binary)
    writer.field("<ValidFor>", [f"{name}={value}" for name, value in bound.valid_for.items()])
    writer.field("<Enrollment>", bound.enrolment)
    writer.field("<Pivot>", bound.calibration.pivot)
    writer.field("<Floor>", bound.calibration.floor)
    for name, label in _MATRICES.items():
        writer.field(label, getattr(bound.calibration, name))
    writer.token("</MpldaCalibration>")
    with open_output(fspath(path)) as stream:
        stream.write(writer.data)

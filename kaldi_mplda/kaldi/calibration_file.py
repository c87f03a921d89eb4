"""The calibration file. docs/formats.md gives the layout."""

from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.envelope import begin_file, open_file, read_array, read_version
from kaldi_mplda.kaldi.streams import display_name, open_output
from kaldi_mplda.scores.binding import BoundCalibration
from kaldi_mplda.scores.calibration import Calibration

VERSION = 1
_MATRICES = {
    "log_slope": "<LogSlope>",
    "offset": "<Offset>",
    "enroll_ranges": "<EnrollRanges>",
    "test_ranges": "<TestRanges>",
}


def load_calibration(rxfilename: str) -> BoundCalibration:
    reader, token = open_file(str(rxfilename))
    with naming(display_name(str(rxfilename))):
        if token != b"<MpldaCalibration>":
            raise InputError(f"not a calibration: it starts with {quoted(token)}")
        read_version(reader, VERSION)
        settings = dict(word.partition("=")[::2] for word in reader.field("<ValidFor>").tokens())
        pooled = bool(reader.field("<PooledEnrollment>").integer())
        pivot = read_array(reader, "<Pivot>", 1)
        floor = read_array(reader, "<Floor>", 1)
        matrices = {
            name: read_array(reader, label, None, None) for name, label in _MATRICES.items()
        }
        reader.field("</MpldaCalibration>")
        return BoundCalibration(Calibration(pivot, floor, **matrices), settings, pooled)


def save_calibration(bound: BoundCalibration, wxfilename: str, binary: bool = False) -> None:
    writer = begin_file("<MpldaCalibration>", VERSION, binary)
    writer.field("<ValidFor>", [f"{name}={value}" for name, value in bound.settings.items()])
    writer.field("<PooledEnrollment>", int(bound.pooled))
    writer.field("<Pivot>", bound.calibration.pivot)
    writer.field("<Floor>", bound.calibration.floor)
    for name, label in _MATRICES.items():
        writer.field(label, getattr(bound.calibration, name))
    writer.token("</MpldaCalibration>")
    with open_output(str(wxfilename)) as stream:
        stream.write(writer.data)

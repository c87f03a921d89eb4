"""ivector-mplda-copy"""

from types import SimpleNamespace
from typing import TYPE_CHECKING

from kaldi_mplda.cli.common import BINARY
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import display_name, write_files

if TYPE_CHECKING:
    from kaldi_mplda.model.kaldi_plda import KaldiExport


def copy(options: SimpleNamespace, source: str, target: str) -> None:
    from kaldi_mplda import MixturePlda
    from kaldi_mplda.formats.model_file import model_bytes
    from kaldi_mplda.formats.pyannote_folder import pyannote_files
    from kaldi_mplda.model.pyannote_plda import PyannotePlda

    model = MixturePlda.load(source).smoothed(options.smoothing)
    if options.export_mean or options.export_transform or options.export_second_transform:
        with naming(display_name(source)):
            files = _exported(model.to_kaldi(), options, target)
    else:
        files = {target: model_bytes(model.backend, options.binary)}
    outputs = list(files.items())
    if options.export_pyannote:
        with naming(display_name(source)):
            plda = PyannotePlda.of(model.backend.trained("to export"))
        outputs += pyannote_files(options.export_pyannote, plda)
    write_files(outputs)
    log.info("Wrote %s.", ", ".join(path for path, _ in outputs))


def _exported(parts: "KaldiExport", options: SimpleNamespace, target: str) -> dict[str, bytes]:
    from kaldi_mplda.formats.model_file import array_bytes, plda_bytes

    files = {target: plda_bytes(parts.plda, options.binary)}
    for name in ("mean", "transform", "second_transform"):
        path, values = getattr(options, f"export_{name}"), getattr(parts, name)
        flag = "--export-" + name.replace("_", "-")
        if values is None and path:
            raise InputError(f"this model has one transform only; leave out {flag}")
        if values is not None:
            if not path or path in files:
                raise InputError(f"exporting this model needs a file of its own for {flag}")
            files[path] = array_bytes(values, options.binary)
    return files


PROGRAM = Program(
    "ivector-mplda-copy",
    """
Copy a model, to change its form or to smooth it. With --export-mean and its kin, write a
one-component model as Kaldi's mean, transform and <Plda>; Kaldi then gives its raw scores after
ivector-subtract-global-mean, transform-vec and ivector-normalize-length, under
--normalize-length=false. --export-pyannote writes such a model for pyannote and DiariZen, beside
the copy. Smoothing drops a stored calibration.
""",
    "<mplda-in> <mplda-out>",
    "ivector-mplda-copy --binary=false mplda mplda.txt",
    (
        BINARY,
        Option(
            "smoothing",
            0.0,
            "Share of the between-speaker covariance to add to the within-speaker one",
            minimum=0,
            maximum=1,
        ),
        Option("export-mean", str, "Write Kaldi's mean.vec here"),
        Option("export-transform", str, "Write Kaldi's transform.mat here"),
        Option("export-second-transform", str, "Write the matrix after length normalisation here"),
        Option("export-pyannote", str, "Write xvec_transform.npz and plda.npz into this folder"),
    ),
    copy,
)
main = PROGRAM.main

"""Open a model of any kind: ours, Kaldi's `<Plda>`, pyannote's folder, or the built-in cosine."""

import os

from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.formats.envelope import open_file
from kaldi_mplda.formats.model_file import read_backend, read_plda
from kaldi_mplda.formats.pyannote_folder import read_pyannote
from kaldi_mplda.kaldi.streams import display_name
from kaldi_mplda.model.backend import Backend, Cosine

COSINE = "builtin:cosine"


def read_model(rxfilename: str) -> Backend:
    if (name := rxfilename.strip().lower()).startswith("builtin:"):
        if name != COSINE:
            raise InputError(f"{rxfilename}: the only built-in model is {COSINE}")
        return Cosine()
    if os.path.isdir(rxfilename):
        plda = read_pyannote(rxfilename)
        with naming(rxfilename):
            return plda.to_backend()
    reader, token = open_file(rxfilename)
    with naming(display_name(rxfilename)):
        if token == b"<Plda>":
            return read_plda(reader).to_backend()
        if token == b"<MixturePlda>":
            return read_backend(reader)
        raise InputError(
            f"not a model: it starts with {quoted(token)}, not <MixturePlda> or <Plda>. "
            "Check the order of the arguments"
        )

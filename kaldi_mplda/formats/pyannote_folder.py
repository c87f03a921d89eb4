"""The folder in which pyannote and DiariZen keep a PLDA: `xvec_transform.npz` and `plda.npz`."""

import os
from io import BytesIO
from zipfile import ZipFile

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.formats.envelope import checked
from kaldi_mplda.kaldi.streams import read_bytes
from kaldi_mplda.limits import MAX_DIMENSION, check_dimension
from kaldi_mplda.model.kaldi_plda import KaldiPlda
from kaldi_mplda.model.pyannote_plda import PyannotePlda

TRANSFORM, PLDA = "xvec_transform.npz", "plda.npz"
_MOST_BYTES = 9 * MAX_DIMENSION**2  # This holds the largest matrix in double precision, and more.


def read_pyannote(folder: str) -> PyannotePlda:
    first, second = paths = [os.path.join(folder, name) for name in (TRANSFORM, PLDA)]
    if not all(map(os.path.isfile, paths)):
        raise InputError(f"{folder} is a folder, but does not have both {TRANSFORM} and {PLDA}")
    with naming(first):
        lda = _array(first, "lda", None, None)
        dimension, reduced = lda.shape
        check_dimension(max(lda.shape))
        means = _array(first, "mean1", dimension), _array(first, "mean2", reduced)
    with naming(second):
        mean, psi = (_array(second, name, reduced) for name in ("mu", "psi"))
        if psi.min() < 0:
            raise InputError("psi holds a negative variance")
        plda = KaldiPlda(mean, _array(second, "tr", reduced, reduced), psi)
    return PyannotePlda(means[0], lda, means[1], plda)


def _array(path: str, name: str, *shape: int | None) -> Floats:
    data = BytesIO(read_bytes(path))
    try:
        with ZipFile(data) as archive:
            if archive.getinfo(f"{name}.npy").file_size > _MOST_BYTES:
                raise ValueError(f"it is larger than a model of {MAX_DIMENSION} dimensions needs")
            values = np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False)
    except Exception as error:  # Damage surfaces as any of a dozen types, from zlib to tokenize.
        raise InputError(f"cannot read the array {name!r}: {error}") from None
    if values.dtype.kind not in "fiu" or values.ndim != len(shape) or not np.isfinite(values).all():
        raise InputError(f"{name} must be a {len(shape)}-dimensional array of finite numbers")
    return checked(values, name, shape)


def pyannote_files(folder: str, model: PyannotePlda) -> list[tuple[str, bytes]]:
    """The path and the content of each file. The folder is made if it is not there."""
    transform, plda = BytesIO(), BytesIO()
    np.savez(transform, mean1=model.mean1, lda=model.lda, mean2=model.mean2)
    np.savez(plda, mu=model.plda.mean, tr=model.plda.transform, psi=model.plda.psi)
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    return [
        (os.path.join(os.curdir, folder, name), content.getvalue())
        for name, content in ((TRANSFORM, transform), (PLDA, plda))
    ]

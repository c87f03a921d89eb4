"""The PLDA files of pyannote and DiariZen, both ways, against the formula that they use."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.stats import multivariate_normal

from kaldi_mplda import InputError, MixturePlda
from kaldi_mplda.kaldi.vectors import read_vectors
from kaldi_mplda.simulation import Simulator

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")
SIMULATOR = Simulator(12, contrast=8)
TRAIN, PROBES = SIMULATOR.sample([8] * 80), SIMULATOR.sample([2] * 3).vectors.astype(float)


def their_scores(folder, x):
    """Their transform, and then the log-likelihood ratio from two Gaussian densities."""
    first, plda = np.load(folder / "xvec_transform.npz"), np.load(folder / "plda.npz")

    def scaled(rows):
        return np.sqrt(rows.shape[1]) * rows / np.linalg.norm(rows, axis=1, keepdims=True)

    y = scaled(scaled(x - first["mean1"]) @ first["lda"] - first["mean2"])
    # They turn the transform into two covariances, and diagonalise those again.
    precisions = (plda["tr"].T / variances @ plda["tr"] for variances in (plda["psi"], 1))
    psi, basis = eigh(*map(np.linalg.inv, precisions))
    z, between, total = (y - plda["mu"]) @ basis, np.diag(psi), np.diag(psi + 1)
    same = multivariate_normal(cov=np.block([[total, between], [between, total]]))
    alone = multivariate_normal(cov=total).logpdf(z)
    return np.array([[same.logpdf(np.r_[a, b]) for b in z] for a in z]) - alone - alone[:, None]


def write_folder(folder, **changes):
    rng = np.random.default_rng(0)
    files = {
        "xvec_transform.npz": {"mean1": (12,), "lda": (12, 7), "mean2": (7,)},
        "plda.npz": {"mu": (7,), "tr": (7, 7), "psi": (7,)},
    }
    for file, shapes in files.items():
        arrays = {
            name: changes.get(name, rng.uniform(0.1, 1, size)) for name, size in shapes.items()
        }
        np.savez(folder / file, **{k: v for k, v in arrays.items() if v is not None})


@pytest.mark.parametrize(
    "settings", [{}, {"n_factors": 3}, {"preset": "paper"}, {"preset": "paper", "lda_dim": 7}]
)
def test_an_export_gives_our_raw_scores_by_their_formula(tmp_path, settings):
    model = MixturePlda(1, **settings).fit(TRAIN.vectors, TRAIN.speakers)
    model.save_pyannote(folder := tmp_path / "new/plda")
    ours = model.score_matrix(PROBES, PROBES, raw_scores=True)
    assert_allclose(their_scores(folder, PROBES), ours, atol=2e-3)
    assert_allclose(MixturePlda.load(folder).score_matrix(PROBES, PROBES), ours, atol=2e-3)
    assert (np.diff(np.load(folder / "plda.npz")["psi"]) <= 0).all()


def test_a_folder_is_a_model_that_can_be_saved_and_exported_again(tmp_path):
    write_folder(tmp_path)
    expected = their_scores(tmp_path, PROBES)
    MixturePlda.load(tmp_path).save(tmp_path / "mplda")
    for path in (tmp_path, tmp_path / "mplda"):
        assert_allclose(MixturePlda.load(path).score_matrix(PROBES, PROBES), expected, atol=2e-3)
    MixturePlda.load(tmp_path / "mplda").save_pyannote(tmp_path / "again")
    assert_allclose(their_scores(tmp_path / "again", PROBES), expected, atol=1e-6)
    with pytest.raises(InputError, match="Kaldi has no place"):
        MixturePlda.load(tmp_path).to_kaldi()


def test_the_folder_of_vbx_scores_as_its_kaldi_model_does(shared):
    folder = shared / "meetings/es2005a"
    raw, reduced = (
        read_vectors(f"ark:{folder}/{name}.ark").values[::50] for name in ("raw", "reduced")
    )
    kaldi = MixturePlda.load(folder / "plda").score_matrix(reduced, reduced, normalize_length=False)
    assert_allclose(MixturePlda.load(folder).score_matrix(raw, raw), kaldi, atol=0.01)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lda": None}, r"xvec_transform.npz: cannot read the array 'lda'"),
        ({"mean2": np.ones(8)}, r"xvec_transform.npz: mean2 has shape \(8,\)"),
        ({"tr": np.ones(7)}, r"plda.npz: tr must be a 2-dimensional"),
        ({"tr": np.zeros((7, 7))}, "cannot be inverted"),
        ({"mu": np.full(7, np.nan)}, r"plda.npz: mu must be .* finite"),
        ({"mu": np.full(7, None)}, r"plda.npz: cannot read the array 'mu'"),
        ({"psi": -np.ones(7)}, r"plda.npz: psi holds a negative"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, changes, cause):
    write_folder(tmp_path, **changes)
    with pytest.raises(InputError, match=cause):
        MixturePlda.load(tmp_path)


def test_a_cut_or_missing_file_is_named(tmp_path):
    write_folder(tmp_path)
    (tmp_path / "plda.npz").write_bytes((tmp_path / "plda.npz").read_bytes()[:-30])
    with pytest.raises(InputError, match=r"plda\.npz: cannot read"):
        MixturePlda.load(tmp_path)
    (tmp_path / "plda.npz").unlink()
    with pytest.raises(InputError, match="is a folder, but does not have both"):
        MixturePlda.load(tmp_path)


@pytest.mark.parametrize(
    "settings", [{"n_components": 2}, {"n_components": 1, "local_centring": 0.5}]
)
def test_a_model_that_their_form_cannot_hold_is_refused(tmp_path, settings):
    model = MixturePlda(shrink="none", **settings).fit(TRAIN.vectors, TRAIN.speakers, TRAIN.snr)
    with pytest.raises(InputError, match="--num-components=1"):
        model.save_pyannote(tmp_path / "plda")
    assert not (tmp_path / "plda").exists()

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import InputError, MixturePlda, Utterances

COSINE = MixturePlda.cosine()
E, T, C = (np.random.default_rng(n).normal(1, 2, (n, 7)) for n in (6, 9, 40))


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("mean", [None, np.ones(7)])
@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1, 1e30, 1e200])
def test_scores_are_true_cosines(mean, scale):
    centre = 0 if mean is None else mean
    expected, given = unit(E - centre) @ unit(T - centre).T, None if mean is None else scale * mean
    assert_allclose(COSINE.score_matrix(scale * E, scale * T, mean=given), expected, atol=1e-6)
    assert_allclose(COSINE.score_pairs(E, T, [[5, 8]], mean=mean), expected[5, 8], atol=1e-6)
    assert_allclose(COSINE.score_recording(E), unit(E) @ unit(E).T, atol=1e-6)


def test_a_speaker_is_the_mean_of_its_unit_vectors():
    speaker = Utterances.of(E[:3], originals=[0, 0, 1])
    expected = unit([0.5, 0.5, 1] @ unit(E[:3])) @ unit(T).T
    assert_allclose(
        COSINE.score_matrix(speaker, T, enroll_speakers=[0] * 3)[0], expected, atol=1e-6
    )


@pytest.mark.parametrize("speakers", [None, np.arange(40) // 2])
def test_a_cohort_gives_the_usual_as_norm(speakers):
    cohort = unit(C - 1) if speakers is None else unit((C - 1).reshape(20, 2, 7).sum(axis=1))
    of_e, of_t = (np.sort(unit(x - 1) @ cohort.T)[:, -8:] for x in (E, T))
    raw = unit(E - 1) @ unit(T - 1).T
    expected = ((raw.T - of_e.mean(1)) / of_e.std(1)).T / 2 + (raw - of_t.mean(1)) / of_t.std(1) / 2
    got = COSINE.score_matrix(
        E, T, mean=np.ones(7), cohort=C, cohort_speakers=speakers, cohort_top=8
    )
    assert_allclose(got, expected, atol=1e-4)


def test_what_it_cannot_do_is_named(tmp_path):
    for call, cause in [
        (lambda: COSINE.score_matrix(E, T[:, :3]), "dimension 3"),
        (lambda: COSINE.adapted(E), "no parameters to adapt"),
        (lambda: COSINE.save(tmp_path / "m"), "no parameters to save"),
        (lambda: MixturePlda.load("builtin:plda"), "only built-in model"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()

"""--shrink=auto, and the steps that it chooses among."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import DataWarning, MixturePlda, Utterances
from kaldi_mplda.linalg import gram, toward_isotropy
from kaldi_mplda.scores.metrics import compute_metrics
from kaldi_mplda.simulation import Simulator
from kaldi_mplda.training import search
from tests.reference import joint_gaussian_matrix, joint_gaussian_score

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")

EVERY_STEP = {
    "shrink": "none",
    "power": 0.7,
    "mean_shrink": 1,
    "local_centring": 0.7,
    "local_whitening": 0.15,
    "crowding": 0.08,
    "noise_boost": 1,
    "residual_shrink": 0.2,
    "speaker_shrink": 0.3,
}


def eer(scores, speakers):
    upper = np.triu_indices(len(speakers), 1)
    return compute_metrics(scores[upper], (speakers[:, None] == speakers)[upper]).eer_percent


def on_a_sphere(rng, n_speakers, n_each, dimension):
    """Isotropic speakers and noise, for which the cosine is the best score."""
    speakers = np.repeat(np.arange(n_speakers), n_each)
    x = rng.normal(size=(n_speakers, dimension))[speakers]
    x += 0.55 * dimension**0.25 * rng.normal(size=x.shape)
    return x / np.linalg.norm(x, axis=1, keepdims=True), speakers, rng.uniform(0, 40, len(x))


@pytest.mark.parametrize("n_components", [None, 3])
@pytest.mark.parametrize(
    ("n_speakers", "dimension", "seed"), [(40, 192, 0), (40, 64, 1), (20, 64, 2)]
)
def test_where_the_cosine_is_best_the_default_is_close_to_it(
    n_speakers, dimension, seed, n_components
):
    rng = np.random.default_rng(seed)
    model = MixturePlda(n_components).fit(*on_a_sphere(rng, n_speakers, 12, dimension))
    x, speakers, snr = on_a_sphere(rng, 200, 6, dimension)
    ours, cosine = eer(model.score_matrix(x, x, snr, snr), speakers), eer(x @ x.T, speakers)
    print(f"EER {ours:.2f}% against the cosine's {cosine:.2f}%")
    assert cosine > 0.5
    assert ours < 1.1 * cosine


def test_where_a_full_mixture_is_best_the_search_comes_close_to_it():
    simulator = Simulator(30, seed=2, contrast=4)
    train, test = simulator.sample([20] * 400), simulator.sample([6] * 150)
    errors = []
    for shrink in ("auto", "none"):
        model = MixturePlda(shrink=shrink, covariance="full").fit(
            train.vectors, train.speakers, train.snr
        )
        errors.append(
            eer(model.score_matrix(test.vectors, test.vectors, test.snr, test.snr), test.speakers)
        )
        assert len(model.means_) == 3
    assert errors[0] < 1.1 * errors[1]


def test_given_settings_are_never_overridden():
    given = {
        "n_components": 2,
        "n_factors": 5,
        "lda_dim": 9,
        "n_iterations": 2,
        "speaker_shrink": 0.123,
        "crowding": 0.02,
    }
    model = MixturePlda(**given).fit(*on_a_sphere(np.random.default_rng(0), 30, 8, 16))
    assert model.loadings_.shape == (2, 9, 5)
    assert given.items() <= model.backend.settings.given().items()


def test_too_few_speakers_to_hold_out_get_the_cosine():
    model = MixturePlda().fit(*on_a_sphere(np.random.default_rng(0), 7, 9, 8))
    assert model.backend.settings.residual_shrink == model.backend.settings.speaker_shrink == 1


def test_speakers_given_as_originals_cost_nothing():
    x, speakers, snr = on_a_sphere(np.random.default_rng(0), 30, 6, 8)
    with pytest.warns(DataWarning, match="utt2spk given as utt2uniq"):
        model = MixturePlda().fit(Utterances.of(x, snr, originals=speakers), speakers)
    assert model.summary() == MixturePlda().fit(x, speakers, snr).summary()


@pytest.mark.parametrize("alignment", ["snr", "hard", "vector", "posteriors"])
@pytest.mark.parametrize("n_components", [None, 3])
def test_a_loaded_model_trains_the_same_system_again(sample, tmp_path, alignment, n_components):
    weights = np.random.default_rng(0).dirichlet([1, 1, 1], len(sample.snr))
    data = Utterances.of(
        sample.vectors,
        sample.snr,
        posteriors=weights if alignment == "posteriors" else None,
        originals=np.arange(len(weights)) // 2,
    )
    model = MixturePlda(n_components, alignment=alignment).fit(data, sample.speakers)
    model.save(tmp_path / "model")
    loaded = MixturePlda.load(tmp_path / "model")
    assert loaded.shrink == "none"  # the logged options, so there is no second search
    assert loaded.fit(data, sample.speakers).summary() == model.summary()


def test_the_order_of_the_vectors_does_not_matter(sample):
    shuffled = sample.take(np.random.default_rng(0).permutation(len(sample.snr)))
    models = [MixturePlda().fit(s.vectors, s.speakers, s.snr) for s in (sample, shuffled)]
    one, other = (m.score_matrix(*[sample.vectors] * 2, *[sample.snr] * 2) for m in models)
    assert_allclose(one, other, atol=1e-2)


@pytest.fixture(scope="module")
def sample():
    return Simulator(8, contrast=6).sample([6] * 60)


@pytest.mark.parametrize("lda_dim", [0, 5])
def test_with_every_step_scores_still_equal_the_joint_gaussian(sample, lda_dim):
    x, snr = sample.vectors, sample.snr
    data = Utterances.of(x, snr, originals=np.arange(len(x)) // 2)
    model = MixturePlda(3, lda_dim=lda_dim, **EVERY_STEP).fit(data, sample.speakers)
    expected = joint_gaussian_matrix(model, x[:3], x[3:9], snr[:3], snr[3:9])
    assert_allclose(model.score_matrix(x[:3], x[3:9], snr[:3], snr[3:9]), expected, atol=1e-3)


@pytest.mark.parametrize("alignment", ["snr", "hard"])
def test_a_new_mean_undoes_a_shift(sample, alignment):
    x, snr = sample.vectors.astype(float), sample.snr
    model = MixturePlda(3, alignment=alignment, **EVERY_STEP).fit(x, sample.speakers, snr)
    shifted = model.score_matrix(x + 2, x + 2, snr, snr, mean=x.mean(axis=0) + 2)
    assert_allclose(shifted, model.score_matrix(x, x, snr, snr), atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "in one shared basis"),
        ({"n_components": 5, "alignment": "snr"}, "in one shared basis"),
        ({"shrink": "none", "covariance": "shared"}, "in one shared basis"),
        ({"covariance": "full"}, "full"),
        ({"shrink": "none"}, "full"),
        ({"preset": "paper"}, "full"),
    ],
)
def test_each_form_of_the_covariances_scores_as_the_joint_gaussian(
    sample, tmp_path, settings, expected
):
    x, snr = sample.vectors, sample.snr
    MixturePlda(**settings).fit(x, sample.speakers, snr).save(tmp_path / "model")
    model = MixturePlda.load(tmp_path / "model")
    assert f"covariances: {expected}\n" in model.summary()
    gates = model.backend.log_gate(Utterances.of(x[:9], snr[:9]))
    scores = [joint_gaussian_score(model, x[0], x[j], gates[0], gates[j]) for j in range(9)]
    assert_allclose(
        model.score_matrix(x[0], x[:9], snr[0], snr[:9], raw_scores=True)[0], scores, atol=1e-3
    )


def test_the_first_candidate_within_a_standard_error_of_the_best_is_taken(sample, monkeypatch):
    noise = np.resize([0.01, -0.01], 100)  # Its mean has a standard error of 0.001.
    losses = iter(
        [0.05 + noise, 0.0015 + noise, 0.0005 + noise, 0 * noise, 0.2 + noise, 0.2 + noise]
    )
    tried = []
    monkeypatch.setattr(search, "_errors", lambda _, row: tried.append(row) or next(losses))
    model = MixturePlda().fit(sample.vectors, sample.speakers, sample.snr)
    assert model.backend.settings is tried[2]


def test_shrinking_one_component_blends_its_covariances(sample):
    settings = {"n_components": 1, "shrink": "none"}
    plain = MixturePlda(**settings).fit(sample.vectors, sample.speakers)
    shrunk = MixturePlda(**settings, residual_shrink=0.2, speaker_shrink=0.3, speaker_gain=2)
    shrunk.fit(sample.vectors, sample.speakers)
    assert_allclose(shrunk.residuals_[0], toward_isotropy(plain.residuals_[0], 0.2))
    between = toward_isotropy(gram(plain.loadings_[0]), 0.3)
    assert_allclose(gram(shrunk.loadings_[0]), 2 * between, atol=1e-10)


def test_a_partial_cohort_normalisation(sample):
    x, snr = sample.vectors, sample.snr
    model = MixturePlda(3, **EVERY_STEP).fit(x, sample.speakers, snr)
    raw, others = (
        model.score_matrix(x, x, snr, snr),
        Simulator(8, contrast=6).sample([1] * 700).take(slice(400, None)),
    )
    top = np.sort(model.score_matrix(x, others.vectors, snr, others.snr))[:, -100:]
    half = (raw - top.mean(axis=1) / 2) / np.sqrt(top.std(axis=1))
    got = model.score_matrix(x, x, snr, snr, cohort=others.vectors, cohort_snr=others.snr)
    assert_allclose(got, (half + half.T) / 2, atol=1e-3)


def test_local_whitening_helps_where_kinds_of_speaker_vary_differently():
    rng = np.random.default_rng(0)

    def draw(n_speakers):
        speakers = np.repeat(np.arange(n_speakers), 8)
        centres = rng.normal(size=(n_speakers, 20))
        centres[:, 0] = 3 * rng.choice([-1, 1], n_speakers)
        spreads = np.where((centres[:, :1] > 0) == (np.arange(20) % 2 == 0), 1.3, 0.6)
        return centres[speakers] + spreads[speakers] * rng.normal(
            size=(len(speakers), 20)
        ), speakers

    train, (x, speakers) = draw(600), draw(150)
    plain, bent = (
        MixturePlda(1, shrink="none", local_whitening=strength).fit(*train)
        for strength in (0, 0.15)
    )
    assert eer(bent.score_matrix(x, x), speakers) < 0.95 * eer(plain.score_matrix(x, x), speakers)

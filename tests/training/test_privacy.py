"""People share model files, so nothing in one may stand for a single training speaker."""

import numpy as np
import pytest

from kaldi_mplda import DataWarning, MixturePlda, Utterances
from kaldi_mplda.kaldi.vectors import read_vectors
from kaldi_mplda.linalg import scaled_to_length
from kaldi_mplda.model.local_steps import _imaginary_speakers
from kaldi_mplda.scores.metrics import compute_metrics
from kaldi_mplda.simulation import Simulator
from tests.corpus import read_real

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")
LOCAL = {"shrink": "none", "local_centring": 0.7, "local_whitening": 0.15, "crowding": 0.08}


def stored_rows(model):
    """Each array of raw or whitened vectors that the model holds."""
    arrays = [a for step in model.backend.preprocessing for a in step.arrays().values()]
    dimension = model.backend.input_dimension
    return [
        a
        for a in [*arrays, *getattr(model.backend, "level_cohorts", ())]
        if a.shape[1:] == (dimension,)
    ]


def nearness(model, vectors):
    """For each stored array and space, how near each vector comes to one of its rows."""
    centre = model.backend.preprocessing.centre
    spaces = (vectors - centre, centre), (model.backend.preprocessing.whiten(vectors), 0)
    return [
        (scaled_to_length(x) @ scaled_to_length(rows - shift).T).max(axis=1) / x.shape[1]
        for rows in stored_rows(model)
        for x, shift in spaces
    ]


@pytest.mark.parametrize("n_speakers", [40, 300])
@pytest.mark.parametrize("alignment", ["snr", "hard"])
def test_no_stored_vector_resembles_one_simulated_speaker(n_speakers, alignment):
    rng = np.random.default_rng(7)
    people, speakers = rng.normal(size=(n_speakers, 100)), np.repeat(np.arange(n_speakers), 9)
    x = people[speakers] + 0.4 * rng.normal(size=(len(speakers), 100))
    model = MixturePlda(3, alignment=alignment, **LOCAL).fit(
        x, speakers, rng.uniform(0, 30, len(x))
    )
    assert np.max(nearness(model, people)) < 0.75  # a speaker's own vectors reach 0.93


@pytest.mark.parametrize("settings", [LOCAL, {"preset": "paper", "alignment": "hard"}])
def test_a_model_does_not_tell_real_training_speakers_from_strangers(shared, settings):
    data, speakers = read_real(shared / "noisy/train", "campplus")
    member = np.unique(speakers, return_inverse=True)[1] % 4 > 0
    model = MixturePlda(**settings).fit(data.take(np.flatnonzero(member)), speakers[member])
    errors = [compute_metrics(near, member).eer_percent for near in nearness(model, data.vectors)]
    assert min(errors) > 30


@pytest.mark.parametrize("sizes", [[20] * 4, [300] + [6] * 40])
def test_training_on_too_few_people_to_hide_them_says_so(sizes):
    sample = Simulator(6).sample(sizes)
    with pytest.warns(DataWarning, match="treat it as personal data"):
        MixturePlda(shrink="none").fit(sample.vectors, sample.speakers, sample.snr)


def test_imaginary_speakers_depend_on_the_mean_and_covariance_alone():
    """Their random draws are no secret, so anything more could be solved for."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(12, 30))
    turn = np.linalg.qr(np.column_stack([np.ones(12), rng.normal(size=(12, 11))]))[0][:, 1:]
    mixing = np.linalg.qr(rng.normal(size=(11, 11)))[0]
    other_people = means.mean(axis=0) + turn @ mixing @ turn.T @ means
    assert abs(other_people - means).max() > 1
    assert abs(_imaginary_speakers(other_people) - _imaginary_speakers(means)).max() < 1e-9


def with_an_agent(data, speakers, share=0.3):
    """One real speaker's recordings come again and again, with fresh sessions from others."""
    rng, vectors = np.random.default_rng(0), np.asarray(data.vectors)
    names, numbers = np.unique(speakers, return_inverse=True)
    means = np.array([vectors[numbers == i].mean(axis=0) for i in range(len(names))])
    rows = rng.choice(len(vectors), round(len(vectors) * share / (1 - share)))
    calls = (vectors - means[numbers])[rows] + means[0]
    more = Utterances.of(calls, data.snr[rows], durations=data.durations[rows])
    return Utterances.joined([data, more]), np.r_[numbers, 0 * rows], calls[:50]


def nearest_axis(model, vectors):
    """The largest cosine between the vectors' mean and an axis of the model."""
    axes = scaled_to_length(np.linalg.inv(model.backend.mixture.basis))
    mean = scaled_to_length(model.transform(vectors.mean(axis=0))[None])
    return abs(mean @ axes.T).max() / len(axes)


@pytest.mark.parametrize("corpus", ["commands", "commonvoice"])
@pytest.mark.parametrize("way", ["trained", "adapted", "adapted with labels"])
def test_an_agent_who_is_in_every_call_does_not_show_in_the_model(shared, way, corpus):
    judge = MixturePlda(alignment="vector").fit(*read_real(shared / "field/train", "campplus"))
    data, speakers = read_real(shared / f"real/{corpus}/a", "campplus")
    calls, numbers, agent = with_an_agent(data, speakers)
    if way == "trained":
        model = MixturePlda().fit(calls, numbers)
    else:
        model = judge.adapted(calls, speakers=numbers if "labels" in way else None)
    centre = model.backend.preprocessing.centre
    plain_mean = np.asarray(calls.vectors).mean(axis=0)
    assert np.median(judge.score_matrix(plain_mean, agent)) > 4.6
    assert np.median(judge.score_matrix(centre, agent)) < 4.6
    # Nor may an axis of the model point at the agent, as the leading one otherwise would.
    assert nearest_axis(model, agent) < 0.6


def test_an_agent_with_over_half_of_the_recordings_is_no_axis_of_an_adapted_model(shared):
    judge = MixturePlda(alignment="vector").fit(*read_real(shared / "field/train", "campplus"))
    data, speakers = read_real(shared / "real/commonvoice/a", "campplus")
    rows = np.unique(data.originals, return_index=True)[1]
    calls, _, agent = with_an_agent(data.take(rows), np.asarray(speakers)[rows], share=0.6)
    assert nearest_axis(judge.adapted(calls), agent) < 0.6


def test_one_persons_overlapping_windows_are_no_crowd_to_an_imported_model(shared):
    folder = shared / "meetings/es2005a"
    model, table = MixturePlda.load(folder), read_vectors(f"ark:{folder}/raw.ark")
    vectors = table.values
    speakers = model.cluster(vectors, recording=True)
    for speaker in np.argsort(np.bincount(speakers))[:3]:
        with pytest.warns(DataWarning, match="fewer than 5 speakers"):
            model.adapted(vectors[speakers == speaker])


def test_a_few_odd_recordings_do_not_make_four_people_five():
    simulator = Simulator(30, contrast=10)
    train, few = simulator.sample([8] * 200), simulator.sample([60] * 4 + [1] * 6)
    model = MixturePlda().fit(train.vectors, train.speakers, train.snr)
    with pytest.warns(DataWarning, match="fewer than 5 speakers"):
        model.adapted(few.vectors, few.snr, speakers=few.speakers)

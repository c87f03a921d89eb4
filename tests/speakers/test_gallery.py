"""A gallery that changes scores as a fresh enrolment of what is left."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kaldi_mplda import InputError, MixturePlda, Utterances
from kaldi_mplda.formats import gallery_file
from kaldi_mplda.simulation import Simulator
from kaldi_mplda.speakers import gallery as index

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")

SAMPLE = Simulator(8, contrast=6).sample([6] * 80)
X, SNR = SAMPLE.vectors, SAMPLE.snr
DURATIONS = np.random.default_rng(0).uniform(1, 9, len(X))
DATA = Utterances.of(X, SNR, durations=DURATIONS, originals=np.arange(len(X)) // 2)
TESTS = DATA.take(slice(400, 407))
COHORT = {"cohort": DATA.take(slice(200, 400)), "cohort_top": 20, "cohort_weight": 0.5}


@pytest.fixture(scope="module")
def models():
    systems = {
        "default": {},
        "paper": {"preset": "paper"},
        "hard": {"alignment": "hard", "shrink": "none"},
    }
    trained = {
        name: MixturePlda(**settings).fit(DATA, SAMPLE.speakers)
        for name, settings in systems.items()
    }
    return trained | {"cosine": MixturePlda.cosine()}


@pytest.fixture(params=["memory", "file"])
def make(request, tmp_path):
    """Make an empty gallery of either kind."""
    paths = (tmp_path / f"{number}.db" for number in count())
    if request.param == "memory":
        return lambda model, **options: model.enroll(**options)
    return lambda model, **options: model.open_gallery(next(paths), **options)


@pytest.mark.parametrize("name", ["default", "paper", "hard", "cosine"])
@given(
    changes=st.lists(
        st.tuples(
            st.sampled_from(["add", "add", "add", "replace", "remove", "remove one", "look"]),
            st.sampled_from("abcdefghijkl"),
            st.integers(1, 3),
        ),
        max_size=30,
    ),
    options=st.sampled_from([{}, COHORT, {"top_n": 1}]),
)
def test_any_changes_score_as_a_fresh_enrolment(models, make, monkeypatch, name, changes, options):
    for module in (index, gallery_file):
        monkeypatch.setattr(module, "SEGMENT_SPEAKERS", 4)
    model, held, used = models[name], {}, 0
    gallery = make(model, **options)
    for action, label, size in changes:
        rows, used = list(range(used, used + size)), used + size
        if action == "add":
            held.setdefault(label, []).extend(rows)
            gallery.add(label, DATA.take(rows))
        elif action == "look":
            gallery.identify(TESTS)
        elif label in held and action == "replace":
            held[label] = rows
            gallery.replace(label, DATA.take(rows))
        elif label in held and action == "remove":
            del held[label]
            gallery.remove(label)
        elif label in held:
            place = size % len(held[label])
            del held[label][place]
            gallery.remove_utterance(label, gallery.utterances(label).keys[place])
            held = {label: rows for label, rows in held.items() if rows}
    assert len(gallery) == len(held)
    for label, rows in held.items():
        assert_array_equal(gallery.utterances(label).vectors, X[rows])
    assert gallery.labels == sorted(held)
    scores = gallery.score(TESTS)
    assert scores.shape == (len(held), len(TESTS))
    if held:
        rows = np.concatenate(list(held.values()))
        labels = np.repeat(list(held), [len(own) for own in held.values()])
        fresh = model.score_matrix(DATA.take(rows), TESTS, enroll_speakers=labels, **options)
        assert_allclose(scores, fresh, atol=2e-3)
        claims = [gallery.verify(label, TESTS.take(3)) for label in sorted(held)]
        assert_allclose(claims, fresh[:, 3], atol=2e-3)
    for num_best, threshold in ((1, None), (4, None), (99, 0.0)):
        found = gallery.identify(TESTS, num_best=num_best, threshold=threshold)
        for matches, column in zip(found, scores.T, strict=True):
            ranked = sorted(zip(gallery.labels, column, strict=True), key=lambda m: -m[1])[
                :num_best
            ]
            assert matches == [m for m in ranked if threshold is None or m[1] >= threshold]


def test_what_only_some_utterances_come_with_is_unknown_for_the_rest(models, make):
    model, gallery = models["default"], make(models["default"], missing_snr="prior")
    gallery.add("a", X[:2])
    gallery.add("a", Utterances.of(X[2:4], SNR[2:4], durations=[2, 3], originals=["r", "r"]))
    whole = Utterances.of(
        X[:4], [np.nan, np.nan, *SNR[2:4]], durations=[np.nan, np.nan, 2, 3], originals=[0, 1, 2, 2]
    )
    expected = model.score_matrix(whole, TESTS, enroll_speakers=["a"] * 4, missing_snr="prior")
    assert_allclose(gallery.score(TESTS), expected, atol=1e-3)


def test_readers_see_whole_changes_while_a_writer_works(models, make):
    model, gallery = models["default"], make(models["default"])
    gallery.add_all(range(20), DATA.take(slice(20)))
    expected = model.score_matrix(DATA.take(slice(120)), TESTS)

    def write():
        for row in range(20, 120):
            gallery.add(row, DATA.take(slice(row, row + 1)))
            gallery.remove(row - 20)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        while wait([writer], timeout=0.005).not_done:  # A restless reader would starve it.
            matches = gallery.identify(TESTS.take(slice(1)), num_best=99)[0]
            labels, scores = zip(*matches, strict=True)
            assert sorted(labels) == list(range(min(labels), min(labels) + len(labels)))
            assert len(labels) in (20, 21)
            assert_allclose(scores, expected[list(labels), 0], atol=1e-3)
            try:
                claim = gallery.verify(max(labels), TESTS.take(0))
                assert claim == pytest.approx(expected[max(labels), 0], abs=1e-3)
            except InputError:
                assert max(labels) not in gallery
        writer.result()
    assert gallery.labels == list(range(100, 120))


def test_it_saves_as_kaldi_tables_with_nothing_of_a_removed_speaker(models, tmp_path, sh):
    model, folder = models["default"], tmp_path / "gallery"
    gallery = model.enroll(DATA.take(slice(30)), enroll_speakers=[f"p{i // 3}" for i in range(30)])
    gallery.save(folder)
    gallery.remove("p4")
    gallery.save(folder)
    everything = b"".join(file.read_bytes() for file in folder.iterdir())
    assert b"p4" not in everything
    assert X[12].tobytes() not in everything
    assert X[11].tobytes() in everything
    assert os.listdir(tmp_path) == ["gallery"]
    for copy in (model.enroll().load(folder), pickle.loads(pickle.dumps(gallery))):
        assert copy.labels == gallery.labels
        assert_allclose(copy.score(TESTS), gallery.score(TESTS), atol=1e-4)
    assert len(dict(kaldiio.load_ark(str(folder / "vectors.ark")))) == 27

    model.save(tmp_path / "model")
    tables = " ".join(
        f"--{side}-{t}=ark:gallery/{t}"
        for side in ("enroll", "test")
        for t in ("utt2snr", "utt2dur")
    )
    tables += " --enroll-spk2utt=ark:gallery/spk2utt --enroll-utt2uniq=ark:gallery/utt2uniq"
    lines = sh(
        f"ivector-mplda-identify {tables} model ark:gallery/vectors.ark ark:gallery/vectors.ark -"
    ).stdout
    ((match,),) = gallery.identify(DATA.take(slice(1)))
    label, key, score = lines.decode().split()[:3]
    assert (label, key, float(score)) == (match.label, "p0-1", pytest.approx(match.score, abs=1e-3))


def test_mistakes_are_named_and_change_nothing(models, make, tmp_path):
    gallery = make(models["cosine"])
    gallery.add_all(["a", "b c"], X[:2])
    (tmp_path := tmp_path / "mine").mkdir()
    (tmp_path / "notes").write_text("mine")
    for call, cause in [
        (lambda: gallery.remove("z"), "no speaker 'z'"),
        (lambda: gallery.add(3, X[0]), "all text, or all numbers"),
        (lambda: gallery.add("a", X[0, :5]), "dimension 5"),
        (lambda: gallery.add("a", 0 * X[0]), "all zeros"),
        (lambda: gallery.add(None, X[0]), "no label"),
        (lambda: gallery.identify(X[0], num_best=0), "num_best"),
        (lambda: gallery.identify(X[0], threshold="1"), "must be a number"),
        (lambda: gallery.verify("z", X[0]), "no speaker 'z'"),
        (lambda: gallery.verify(3, X[0]), "no speaker 3"),
        (lambda: gallery.verify("a", X[:2]), "one test vector"),
        (lambda: gallery.verify("a", X[0, :5]), "dimension 5"),
        (lambda: gallery.replace("z", X[0]), "no speaker 'z'"),
        (lambda: gallery.replace("a", X[0, :5]), "dimension 5"),
        (lambda: gallery.remove_utterance("a", "call"), "no utterance 'call'"),
        (lambda: gallery.utterances("z"), "no speaker 'z'"),
        (lambda: models["cosine"].enroll(X[:2]).save(tmp_path), "not a saved gallery"),
        (lambda: gallery.load(tmp_path), "cannot read"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
    assert gallery.labels == ["a", "b c"]
    assert_array_equal(gallery.utterances("a").vectors, X[:1])
    assert os.listdir(tmp_path) == ["notes"]


@pytest.mark.parametrize("name", ["default", "hard", "cosine"])
def test_a_gallery_with_a_cohort_pickles_without_the_rest_of_the_cohort(models, name):
    gallery = models[name].enroll(DATA.take(slice(9)), cohort=DATA, cohort_size=20, cohort_weight=1)
    expected, pickled = gallery.score(TESTS), pickle.dumps(gallery)
    assert_allclose(pickle.loads(pickled).score(TESTS), expected, atol=1e-4)
    assert sum(vector.tobytes() in pickled for vector in X) <= 29


def test_a_calibration_may_need_of_the_tests_what_the_enrolment_lacks(models):
    model, enrolled = models["paper"], Utterances.of(X[:90], SNR[:90])
    pairs = np.argwhere(np.ones((90, 120)))
    fitted = model.calibrate(enrolled, DATA, pairs, np.equal(*SAMPLE.speakers[pairs.T]))
    gallery = model.enroll(enrolled, calibration=fitted)
    expected = model.score_matrix(enrolled, TESTS, calibration=fitted)
    assert_allclose(gallery.score(TESTS), expected, atol=1e-4)
    with pytest.raises(InputError, match="fitted on enrolments that are single"):
        gallery.add(0, X[0], SNR[0])


@pytest.mark.parametrize("first", ["means", "utterances"])
def test_means_and_several_utterances_are_refused_before_they_meet(models, make, first):
    gallery = make(models["paper"])
    gallery.add_all(range(40), DATA.take(slice(40)))
    mean, several = Utterances.of(X[0], SNR[0], counts=[3]), DATA.take(slice(2))
    gallery.add(100, mean if first == "means" else several)
    gallery.add_all(np.arange(200, 400), DATA.take(slice(200)))
    with pytest.raises(InputError, match="either means"):
        gallery.add(101, several if first == "means" else mean)
    assert pickle.loads(pickle.dumps(gallery)).labels == gallery.labels


def test_posteriors_are_kept_only_where_they_are_used(models, make, tmp_path):
    weighted = Utterances.of(X, posteriors=np.random.default_rng(0).dirichlet([1, 1], len(X)))
    model = MixturePlda(shrink="none").fit(weighted, SAMPLE.speakers)
    some, tests = weighted.take(slice(4)), weighted.take(slice(9))
    gallery, other = make(model), make(models["cosine"])
    gallery.add("a", some)
    with pytest.raises(InputError, match="trained on posteriors"):
        gallery.add("a", X[5])
    gallery.save(tmp_path / "saved")
    assert_allclose(model.enroll().load(tmp_path / "saved").score(tests), gallery.score(tests))
    other.add("a", some)
    other.add("a", X[5])
    assert len(other) == 1


def test_a_new_recording_is_not_taken_for_a_copy_of_a_loaded_one(models, tmp_path):
    model, gallery = models["cosine"], models["cosine"].enroll()
    gallery.add("a", Utterances.of(X[:2], originals=["call", "call"]))
    gallery.save(tmp_path / "saved")
    gallery.load(tmp_path / "saved").add("a", Utterances.of(X[2], originals=[0]))
    whole = Utterances.of(X[:3], originals=[1, 1, 0])
    assert_allclose(
        gallery.score(X), model.score_matrix(whole, X, enroll_speakers=[0] * 3), atol=1e-6
    )


def test_utterances_keep_their_keys_and_are_copies(models, make):
    gallery = make(models["cosine"])
    gallery.add("a", Utterances.of(X[:3], keys=["call 1", 2, 2]))
    gallery.add("a", X[3].astype(float))
    *given, unnamed = gallery.utterances("a").keys
    assert given == ["call 1", 2, 2]
    gallery.utterances("a").vectors[:] = 1
    gallery.remove_utterance("a", 2)
    assert gallery.utterances("a").keys.tolist() == ["call 1", unnamed]
    assert_array_equal(gallery.utterances("a").vectors, X[[0, 3]])


def test_a_speaker_with_one_utterance_suits_a_calibration_for_marked_copies(models, make):
    model, labels = models["paper"], SAMPLE.speakers[:91]  # The last speaker has one utterance.
    marks = [*range(88), None, None, None]
    marks[1] = 0
    enrolled = Utterances.of(X[:91], SNR[:91], originals=marks)
    pairs = np.argwhere(np.ones((16, 120)))
    is_target = pairs[:, 0] == SAMPLE.speakers[pairs[:, 1]]
    fitted = model.calibrate(enrolled, DATA, pairs, is_target, enroll_speakers=labels)
    gallery = make(model, calibration=fitted)
    gallery.add_all(labels, enrolled)
    claims = [gallery.verify(label, TESTS.take(0)) for label in range(16)]
    assert_allclose(claims, gallery.score(TESTS)[:, 0], atol=1e-3)


@given(
    shape=st.tuples(st.integers(1, 200), st.integers(1, 9)),
    count=st.sampled_from([1, 2, 7, 500]),
    lowest=st.sampled_from([-np.inf, 3.0, np.nextafter(19.0, 20)]),
)
def test_the_highest_scores_are_those_of_a_full_sort(monkeypatch, shape, count, lowest):
    monkeypatch.setattr(index, "_PEAKS", 16)
    scores = np.random.default_rng(shape).integers(0, 20, shape).astype(np.float32)
    scores[scores == 0] = -np.inf
    expected = [
        (row, column, scores[row, column])
        for column in range(shape[1])
        for row in np.argsort(-scores[:, column], kind="stable")[:count]
        if -np.inf < float(scores[row, column]) >= lowest
    ]
    assert list(zip(*index.highest_scores(scores, count, lowest), strict=True)) == expected

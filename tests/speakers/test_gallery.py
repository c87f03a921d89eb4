"""A gallery that changes scores as a fresh enrolment of what is left."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor, wait

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kaldi_mplda import InputError, MixturePlda, Utterances
from kaldi_mplda.simulation import Simulator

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


@pytest.mark.parametrize("name", ["default", "paper", "hard", "cosine"])
@given(
    changes=st.lists(st.tuples(st.sampled_from("abcdefghijkl"), st.integers(0, 3)), max_size=25),
    options=st.sampled_from([{}, COHORT, {"top_n": 1}]),
)
def test_any_changes_score_as_a_fresh_enrolment(models, name, changes, options):
    model, held, used = models[name], {}, 0
    gallery = model.enroll(**options)
    for label, count in changes:
        if count:
            held.setdefault(label, []).extend(range(used, used + count))
            gallery.add(label, DATA.take(slice(used, used + count)))
            used += count
        elif held.pop(label, None):
            gallery.remove(label)
    assert gallery.labels == sorted(held)
    scores = gallery.score(TESTS)
    assert scores.shape == (len(held), len(TESTS))
    if held:
        rows = np.concatenate(list(held.values()))
        labels = np.repeat(list(held), [len(own) for own in held.values()])
        fresh = model.score_matrix(DATA.take(rows), TESTS, enroll_speakers=labels, **options)
        assert_allclose(scores, fresh, atol=2e-3)
    for num_best, threshold in ((1, None), (4, None), (99, 0.0)):
        found = gallery.identify(TESTS, num_best=num_best, threshold=threshold)
        for matches, column in zip(found, scores.T, strict=True):
            ranked = sorted(zip(gallery.labels, column, strict=True), key=lambda m: -m[1])[
                :num_best
            ]
            assert matches == [m for m in ranked if threshold is None or m[1] >= threshold]


def test_what_only_some_utterances_come_with_is_unknown_for_the_rest(models):
    model, gallery = models["default"], models["default"].enroll(missing_snr="prior")
    gallery.add("a", X[:2])
    gallery.add("a", Utterances.of(X[2:4], SNR[2:4], durations=[2, 3], originals=["r", "r"]))
    whole = Utterances.of(
        X[:4], [np.nan, np.nan, *SNR[2:4]], durations=[np.nan, np.nan, 2, 3], originals=[0, 1, 2, 2]
    )
    expected = model.score_matrix(whole, TESTS, enroll_speakers=["a"] * 4, missing_snr="prior")
    assert_allclose(gallery.score(TESTS), expected, atol=1e-3)


def test_readers_see_whole_changes_while_a_writer_works(models):
    model = models["default"]
    gallery = model.enroll(DATA.take(slice(20)))
    expected = model.score_matrix(DATA.take(slice(120)), TESTS)

    def write():
        for row in range(20, 120):
            gallery.add(row, DATA.take(slice(row, row + 1)))
            gallery.remove(row - 20)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        while wait([writer], timeout=0.005).not_done:  # a reader that never rests starves it
            matches = gallery.identify(TESTS.take(slice(1)), num_best=99)[0]
            labels, scores = zip(*matches, strict=True)
            assert sorted(labels) == list(range(min(labels), min(labels) + len(labels)))
            assert len(labels) in (20, 21)
            assert_allclose(scores, expected[list(labels), 0], atol=1e-3)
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


def test_saving_is_whole_or_not_at_all(models, tmp_path, monkeypatch):
    gallery, folder = models["cosine"].enroll(), tmp_path / "gallery"
    gallery.save(folder)
    assert len(gallery.load(folder)) == 0
    gallery.add("a", X[0])
    gallery.save(folder)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    gallery.add("b", X[1])
    rename = os.rename

    def failing(source, target):
        if source.endswith("new"):
            raise OSError(28, "No space left on device")
        rename(source, target)

    monkeypatch.setattr(os, "rename", failing)
    with pytest.raises(InputError, match="No space"):
        gallery.save(folder)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before
    assert os.listdir(tmp_path) == ["gallery"]


def test_mistakes_are_named_and_change_nothing(models, tmp_path):
    gallery = models["cosine"].enroll(X[:2], enroll_speakers=["a", "b c"])
    (tmp_path / "notes").write_text("mine")
    for call, cause in [
        (lambda: gallery.remove("z"), "no speaker 'z'"),
        (lambda: gallery.add(3, X[0]), "all text, or all numbers"),
        (lambda: gallery.add("a", X[0, :5]), "dimension 5"),
        (lambda: gallery.add("a", 0 * X[0]), "all zeros"),
        (lambda: gallery.add(None, X[0]), "no label"),
        (lambda: gallery.identify(X[0], num_best=0), "num_best"),
        (lambda: gallery.identify(X[0], threshold="1"), "must be a number"),
        (lambda: gallery.save(tmp_path / "new"), "'b c' cannot be a key"),
        (lambda: models["cosine"].enroll(X[:2]).save(tmp_path), "not a saved gallery"),
        (lambda: gallery.load(tmp_path), "cannot read"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
    assert gallery.labels == ["a", "b c"]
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
def test_means_and_several_utterances_are_refused_before_they_meet(models, first):
    gallery = models["paper"].enroll(DATA.take(slice(40)))
    mean, several = Utterances.of(X[0], SNR[0], counts=[3]), DATA.take(slice(2))
    gallery.add(100, mean if first == "means" else several)
    gallery.add_all(np.arange(200, 400), DATA.take(slice(200)))
    with pytest.raises(InputError, match="either means"):
        gallery.add(101, several if first == "means" else mean)
    assert pickle.loads(pickle.dumps(gallery)).labels == gallery.labels


def test_posteriors_are_kept_only_where_they_are_used(models, tmp_path):
    weighted = Utterances.of(X, posteriors=np.random.default_rng(0).dirichlet([1, 1], len(X)))
    model = MixturePlda(shrink="none").fit(weighted, SAMPLE.speakers)
    some, tests = weighted.take(slice(4)), weighted.take(slice(9))
    gallery, other = model.enroll(), models["cosine"].enroll()
    gallery.add("a", some)
    with pytest.raises(InputError, match="trained on posteriors"):
        gallery.add("a", X[5])
    gallery.save(tmp_path / "saved")
    assert_allclose(model.enroll().load(tmp_path / "saved").score(tests), gallery.score(tests))
    other.add("a", some)
    other.add("a", X[5])
    assert len(other) == 1


def test_labels_stay_as_they_were_given(models):
    gallery, labels = models["cosine"].enroll(), [-1, 0.5, 2**53 + 1, 2**63 + 1, 2**70]
    for label, vector in zip(labels, X, strict=False):
        gallery.add(label, vector)
    assert list(map(repr, gallery.labels)) == list(map(repr, labels))
    assert "0.5" not in gallery


@given(st.sets(st.text("a-1 [\0\ufeff\u200cé:|", max_size=4), min_size=1, max_size=4))
def test_whatever_is_saved_loads_again(models, tmp_path, labels):
    gallery = models["cosine"].enroll()
    gallery.add_all(np.array([*labels] * 2, object), X[: 2 * len(labels)])
    try:
        gallery.save(tmp_path / "saved")
    except InputError as error:
        assert "cannot be a key" in str(error)
        return
    loaded = models["cosine"].enroll().load(tmp_path / "saved")
    assert loaded.labels == sorted(labels)
    assert_allclose(loaded.score(X[:3]), gallery.score(X[:3]))


def test_a_new_recording_is_not_taken_for_a_copy_of_a_loaded_one(models, tmp_path):
    model, gallery = models["cosine"], models["cosine"].enroll()
    gallery.add("a", Utterances.of(X[:2], originals=["call", "call"]))
    gallery.save(tmp_path / "saved")
    gallery.load(tmp_path / "saved").add("a", Utterances.of(X[2], originals=[0]))
    whole = Utterances.of(X[:3], originals=[1, 1, 0])
    assert_allclose(
        gallery.score(X), model.score_matrix(whole, X, enroll_speakers=[0] * 3), atol=1e-6
    )

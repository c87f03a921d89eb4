"""A gallery's file and its saved folder keep what they are given, and nothing that was removed."""

import multiprocessing
import os
import pickle
import resource
import shutil
import sqlite3
import time
import uuid
import warnings
from contextlib import closing
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kaldi_mplda import (
    DataWarning,
    InputError,
    MixturePlda,
    Utterances,
    load_calibration,
    save_calibration,
)
from kaldi_mplda.formats import gallery_file
from kaldi_mplda.simulation import Simulator
from tests.conftest import ROOT

COSINE = MixturePlda.cosine()
X = np.random.default_rng(0).normal(size=(4000, 64)).astype(np.float32)
SAVED = ROOT / "tests/saved/galleries"
FORK = multiprocessing.get_context("fork")

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "customers.db"


@pytest.fixture(params=["file", "folder"])
def restarted(request, tmp_path):
    """Make some changes to a new gallery, and return it as the next run finds it."""
    paths = (tmp_path / str(number) for number in count())

    def run(change):
        path = next(paths)
        if request.param == "file":
            with COSINE.open_gallery(path) as gallery:
                change(gallery)
            return COSINE.open_gallery(path)
        change(gallery := COSINE.enroll())
        gallery.save(path)
        return COSINE.enroll().load(path)

    return run


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def in_child(work):
    child = FORK.Process(target=work)
    child.start()
    return child


def succeeds(child):
    child.join(120)
    return child.exitcode == 0


TEXT = st.text("a-1 [\0\ufeff\u200cé:|%20'\n\udc80", max_size=4) | st.sampled_from(
    ["007", "7", "1e3", "'); DROP TABLE speakers; --", "x" * 5000, "x" * 5001]
)
NUMBERS = st.integers(-(2**70), 2**70) | st.floats(allow_nan=False) | st.just(2**63)


@given(st.one_of(st.sets(kind, min_size=1, max_size=5) for kind in (TEXT, NUMBERS, st.binary())))
def test_labels_keys_and_originals_come_back_as_they_were_given(restarted, labels):
    twice = [*labels] * 2
    utterances = Utterances.of(X[: len(twice)], keys=twice, originals=twice)
    gallery = restarted(lambda new: new.add_all(twice, utterances))
    assert repr(gallery.labels) == repr(sorted(labels))
    for row, label in enumerate(labels):
        own = gallery.utterances(label)
        assert_array_equal(own.vectors, X[[row, row + len(labels)]])
        assert repr(own.keys.tolist()) == repr(own.originals.tolist()) == repr([label] * 2)


def test_a_copy_that_comes_after_a_restart_is_still_a_copy(restarted):
    marks = ["call", None, "call"]
    gallery = restarted(lambda new: new.add("a", Utterances.of(X[:2], originals=marks[:2])))
    gallery.add("a", Utterances.of(X[2], originals=marks[2:]))
    whole = Utterances.of(X[:3], originals=marks)
    expected = COSINE.score_matrix(whole, X[:9], enroll_speakers=[0] * 3)
    assert_allclose(gallery.score(X[:9]), expected, atol=1e-6)


def test_an_empty_gallery_and_both_precisions_come_back(restarted):
    assert restarted(lambda new: None).labels == []
    precise = X[1].astype(float) + 1e-12
    gallery = restarted(lambda new: (new.add("a", X[0]), new.add("b", precise)))
    assert_array_equal(gallery.utterances("b").vectors[0], precise)
    assert [own[0].label for own in gallery.identify(X[:2])] == ["a", "b"]


def test_no_byte_of_a_removed_vector_stays_and_its_room_is_used_again(path, tmp_path):
    """With `secure_delete` alone, SQLite leaves copies of a few rows that it has moved."""
    rng, gallery = np.random.default_rng(0), COSINE.open_gallery(path)
    gallery._file._connect().execute("PRAGMA synchronous = OFF")
    gallery.add_all(range(1000), X[:1000])
    held, sizes = {label: [label] for label in range(1000)}, []
    for row in range(1000, 3000):
        label = list(held)[rng.integers(len(held))]
        if row % 4 == 0:
            gallery.remove(label)
            gallery.add(row, X[row])
            held[row] = [row]
            del held[label]
        elif row % 4 == 1 or len(held[label]) == 1:
            (gallery.replace if row % 2 else gallery.add)(label, X[row])
            held[label] = [row] if row % 2 else [*held[label], row]
        else:
            gallery.remove_utterance(label, gallery.utterances(label).keys[0])
            del held[label][0]
        sizes.append(path.stat().st_size)
    data, kept = everything_in(tmp_path), {row for rows in held.values() for row in rows}
    for part in (slice(3), slice(-3, None)):
        assert {row for row in range(3000) if X[row, part].tobytes() in data} == kept
    assert os.listdir(tmp_path) == [path.name]
    assert sizes[-1] < 1.5 * sizes[0]


@pytest.mark.parametrize("exists", [False, True])
def test_the_file_is_private(path, exists):
    if exists:
        path.touch(0o644)
    COSINE.open_gallery(path)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    COSINE.open_gallery(path).add("a", X[0])
    assert path.stat().st_mode & 0o777 == 0o640


def test_every_change_that_returned_survives_a_kill_and_none_is_halved(path, tmp_path):
    rng, done = np.random.default_rng(0), FORK.RawValue("i", 0)
    with COSINE.open_gallery(path) as gallery:
        gallery.add_all(["a"] * 3, X[:3])

    def serve():
        own = COSINE.open_gallery(path)
        for step in count(done.value + 1):
            own.replace("a", X[3 * (step % 1000) :][:3])
            done.value = step

    for delay in rng.uniform(0.01, 0.06, 25):
        child = in_child(serve)
        time.sleep(delay)
        child.kill()
        child.join()
        found = gallery.utterances("a").vectors
        states = [X[3 * (step % 1000) :][:3] for step in (done.value, done.value + 1)]
        assert any(np.array_equal(found, state) for state in states)
        assert gallery.score(X[0])[0, 0] == pytest.approx(gallery.verify("a", X[0]), abs=1e-6)
    assert done.value > 0
    gallery.remove("a")
    data = everything_in(tmp_path)
    assert not any(vector.tobytes() in data for vector in X)


def test_a_full_disk_loses_nothing(path, tmp_path):
    gallery = COSINE.open_gallery(path)
    gallery.add_all(range(10), X[:10])
    gallery.save(tmp_path / "folder")

    def fill():
        size = path.stat().st_size
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        with pytest.raises(InputError, match=r"cannot change .*customers\.db"):
            gallery.add_all(range(5, 4005), X)
        with pytest.raises(InputError, match=r"cannot write .*folder"):
            COSINE.enroll(X).save(tmp_path / "folder")
        assert len(gallery.score(X[0])) == 10

    assert succeeds(in_child(fill))
    gallery._file._connect().execute("PRAGMA max_page_count = 1")
    with pytest.raises(InputError, match="disk is full"):
        gallery.add_all(range(5, 4005), X)
    gallery.close()
    for found in (gallery, COSINE.enroll().load(tmp_path / "folder")):
        assert_allclose(found.score(X[:3]), COSINE.score_matrix(X[:10], X[:3]), atol=1e-6)
    assert X[20].tobytes() not in everything_in(tmp_path)
    gallery.add(10, X[10])


def test_processes_see_each_others_changes_and_lose_none(path):
    def work(first):
        own = COSINE.open_gallery(path)  # They also race to create it.
        for row in range(first, first + 20):
            own.add("shared", X[row])
            own.add(f"own {row}", X[row])
            assert own.identify(X[row], num_best=2)[0][0].score == pytest.approx(1, abs=1e-5)
            if row % 2:
                own.remove(f"own {row}")

    assert all(map(succeeds, [in_child(lambda n=n: work(n)) for n in (0, 20, 40)]))
    gallery = COSINE.open_gallery(path)
    assert gallery.labels == sorted(["shared", *(f"own {row}" for row in range(0, 60, 2))])
    assert len(gallery.utterances("shared")) == 60
    assert gallery.identify(X[0])[0][0].label == "own 0"
    assert succeeds(in_child(lambda: gallery.remove("own 0")))
    assert gallery.identify(X[0])[0][0].label != "own 0"
    pickle.loads(pickle.dumps(gallery)).add("late", X[99])
    assert gallery.verify("late", X[99]) == pytest.approx(1)


def test_a_lock_that_is_never_released_gives_an_error(path, monkeypatch):
    gallery = COSINE.open_gallery(path)
    monkeypatch.setattr(gallery_file, "_PATIENCE_SECONDS", 0)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        for call in (lambda: gallery.add("a", X[0]), lambda: gallery.verify("a", X[0])):
            with pytest.raises(InputError, match=r"customers\.db: database is locked"):
                call()
    gallery.add("a", X[0])


def test_a_reader_that_missed_the_log_of_removals_starts_again(path, monkeypatch):
    monkeypatch.setattr(gallery_file, "_SCHEMA", gallery_file._SCHEMA.replace("100000", "2"))
    reader, writer = COSINE.open_gallery(path), COSINE.open_gallery(path)
    writer.add_all(range(9), X[:9])
    assert len(reader.score(X[0])) == 9
    for label in range(5):
        writer.remove(label)
    assert_allclose(reader.score(X[0]), COSINE.score_matrix(X[5:9], X[0]), atol=1e-6)


def test_it_says_when_the_model_cohort_or_calibration_differs(path):
    model = MixturePlda.load(ROOT / "tests/saved/v2/plain.bin")
    sample = Simulator(model.backend.input_dimension, contrast=6).sample([4] * 30)
    x, snr, pairs = sample.vectors, sample.snr, np.argwhere(np.ones((120, 120)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        fitted = model.calibrate(x, x, pairs, np.equal(*sample.speakers[pairs.T]), snr, snr)
        model.open_gallery(path, calibration=fitted).add("a", x[0], snr[0])
    save_calibration(fitted, path.with_name("calibration"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.open_gallery(path, calibration=load_calibration(path.with_name("calibration")))
    for opener, options, change in [
        (model, {}, "calibration"),
        (COSINE, {}, "model"),
        (COSINE, {"cohort": x}, "cohort"),
    ]:
        with pytest.warns(DataWarning, match=f"last used with another {change} "):
            opener.open_gallery(path, **options)


def test_a_model_that_does_not_suit_the_file_is_refused(path):
    model = MixturePlda.load(ROOT / "tests/saved/v2/plain.bin")
    vector = X[0, : model.backend.input_dimension]
    COSINE.open_gallery(path).add("a", X[0])
    with pytest.raises(InputError, match=r"customers\.db: .*dimension 64"):
        model.open_gallery(path)
    COSINE.open_gallery(path).replace("a", vector)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        gallery = model.open_gallery(path)
        for call in (lambda: gallery.verify("a", vector, 9), lambda: gallery.score(vector, 9)):
            with pytest.raises(InputError, match=r"customers\.db: .*needs each utterance's SNR"):
                call()
        gallery.replace("a", vector, 9)
        assert gallery.score(vector, 9).shape == (1, 1)


def test_other_files_are_refused_and_left_alone(path, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE speakers (name)")
    COSINE.open_gallery(path).add_all(range(999), X[:999])
    (tmp_path / "cut.db").write_bytes(path.read_bytes()[:200_000])
    with closing(sqlite3.connect(path)) as newer:
        newer.execute("PRAGMA user_version = 99")
    (tmp_path / "notes").write_text("my own notes")
    before = everything_in(tmp_path)
    for name, cause in [
        ("other.db", "not a gallery"),
        ("notes", "not a database"),
        ("cut.db", "malformed"),
        (path.name, "version 99"),
        ("nowhere/new.db", "No such file"),
        ("", "cannot open"),
    ]:
        with pytest.raises(InputError, match=cause):
            COSINE.open_gallery(tmp_path / name).score(X[0])
    assert everything_in(tmp_path) == before
    with pytest.raises(InputError, match="holds text, bytes and numbers"):
        COSINE.open_gallery(tmp_path / "new.db").add(uuid.UUID(int=1), X[0])


def test_a_save_that_is_stopped_at_any_step_leaves_one_whole_state_and_no_copy(tmp_path):
    old = COSINE.enroll(Utterances.of(X[:4], durations=[1] * 4))
    new = COSINE.enroll(X[4:8], [9] * 4)

    def save_until(folder, steps):
        def stopping(function):
            return lambda *a, **k: function(*a, **k) if next(steps) else os._exit(9)

        for name in ("rename", "unlink", "fsync", "rmdir"):
            setattr(os, name, stopping(getattr(os, name)))
        new.save(folder)

    outcomes = []
    while not outcomes or outcomes[-1][0] == 9:
        (home := tmp_path / str(len(outcomes))).mkdir()
        old.save(home / "saved")
        child = in_child(lambda h=home: save_until(h / "saved", count(len(outcomes), -1)))
        child.join()
        gallery = COSINE.enroll().load(home / "saved")
        own = gallery.utterances(0)
        is_new = np.array_equal(own.vectors, X[4:5])
        assert (own.snr is not None, own.durations is None) == (is_new, is_new)
        gallery.remove(0)
        gallery.save(home / "saved")
        assert not any(X[row].tobytes() in everything_in(home) for row in (0, 4))
        outcomes.append((child.exitcode, is_new))
    assert outcomes == sorted(outcomes, key=lambda outcome: outcome[1])
    assert {(9, False), (9, True), (0, True)} == set(outcomes)


def test_a_load_during_saves_gives_one_state(tmp_path):
    states = [COSINE.enroll(k * np.eye(9), np.full(9, k)) for k in (1, 2)]
    states[0].save(tmp_path)
    child = in_child(lambda: [states[step % 2].save(tmp_path) for step in range(40)])
    while child.is_alive():
        own = COSINE.enroll().load(tmp_path).utterances(0)
        assert own.vectors.max() == own.snr[0]
    assert succeeds(child)


def test_a_save_does_not_restore_a_speaker_whom_another_has_erased(tmp_path):
    first = COSINE.enroll(X[:3])
    first.save(tmp_path)
    second = COSINE.enroll().load(tmp_path)
    second.remove(1)
    second.save(tmp_path)
    with pytest.raises(InputError, match="changed since"):
        first.save(tmp_path)
    first.load(tmp_path).save(tmp_path)
    assert X[1].tobytes() not in everything_in(tmp_path)


def test_a_folder_is_private_and_keeps_the_modes_that_its_user_sets(tmp_path):
    gallery, folder = COSINE.enroll(X[:3]), tmp_path / "saved"
    gallery.save(folder)
    assert not any(file.stat().st_mode & 0o077 for file in (folder, *folder.iterdir()))
    (folder / "vectors.ark").chmod(0o640)
    gallery.save(folder)
    assert (folder / "vectors.ark").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("key", ["u1", "somebody-1"])
def test_a_users_own_tables_load_but_are_not_saved_over(tmp_path, key):
    (tmp_path / "vectors.ark").write_text(f"{key} [ 1 2 ]\n")
    (tmp_path / "spk2utt").write_text(f"somebody {key}\n")
    with pytest.raises(InputError, match="not a saved gallery"):
        COSINE.enroll(X[:3]).save(tmp_path)
    assert COSINE.enroll().load(tmp_path).utterances("somebody").keys.tolist() == [key]


@pytest.mark.parametrize("name", ["folder-0.2.0", "folder-v1", "file-v1.db"])
def test_saved_galleries_open_whole_and_take_changes(tmp_path, name):
    """Each holds the speakers of `EXAMPLE`."""
    path = shutil.copytree(SAVED, tmp_path / "copy") / name
    gallery = COSINE.enroll().load(path) if path.is_dir() else COSINE.open_gallery(path)
    labels, utterances = EXAMPLE
    assert gallery.labels == sorted(set(labels))
    found = Utterances.joined([gallery.utterances(label) for label in gallery.labels])
    for column in ("vectors", "snr", "durations"):
        assert_array_equal(getattr(found, column), getattr(utterances, column))
    expected = COSINE.score_matrix(utterances, np.eye(4), enroll_speakers=labels)
    assert_allclose(gallery.score(np.eye(4)), expected, atol=1e-6)
    gallery.remove("007")
    if path.is_dir():
        gallery.save(path)
    assert utterances.vectors[0].tobytes() not in (
        everything_in(path) if path.is_dir() else path.read_bytes()
    )


EXAMPLE = (
    ["007", "first", "first", "first", "zoë"],
    Utterances.of(
        np.arange(20, dtype=np.float32).reshape(5, 4) ** 2 % 11 - 4.5,
        [10, 20, 5.5, np.nan, 30],
        durations=[1.5, 2, 2, 3, 4],
        originals=["a", "b", "b", None, "c"],
    ),
)

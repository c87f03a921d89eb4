"""Tables of vectors: the shortcuts, tables left on disk, and other toolkits' files."""

import gzip
import os
import pickle
import tracemalloc
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kaldi_mplda import DataWarning, InputError, num_threads
from kaldi_mplda.kaldi import stored, vectors
from kaldi_mplda.kaldi.objects import Reader
from kaldi_mplda.kaldi.tables import read_table
from kaldi_mplda.kaldi.vectors import StoredTable, open_vectors, read_vector, read_vectors
from kaldi_mplda.kaldi.writers import open_table

VALUES = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
KEYS = [f"id{row}/é" + "x" * (row % 7) for row in range(40)]


def save(name="a", values=VALUES, **style):
    kaldiio.save_ark(f"{name}.ark", dict(zip(KEYS, values, strict=True)), f"{name}.scp", **style)


@pytest.fixture
def small_blocks(monkeypatch):
    for name, size in [("_FEWEST_TEXT_BYTES", 0), ("_BINARY_BYTES", 300), ("_TEXT_BYTES", 300)]:
        monkeypatch.setattr(vectors, name, size)
    monkeypatch.setattr(stored, "_BLOCK_BYTES", 300)
    monkeypatch.setattr(stored, "_WIDEST_GAP", 50)


@pytest.mark.usefixtures("small_blocks")
@given(
    dimension=st.integers(1, 6),
    dtype=st.sampled_from([np.float32, np.float64]),
    text=st.booleans(),
    source=st.sampled_from(["ark:a.ark", "ark,s,cs,t,bg:cat a.ark |", "o,scp:sort -r a.scp |"]),
)
def test_the_shortcuts_equal_reading_one_by_one(monkeypatch, dimension, dtype, text, source):
    save(values=VALUES[:, :dimension].astype(dtype), text=text)
    with monkeypatch.context() as patch:
        patch.setattr(vectors, "read_embedding", None)
        quick = read_vectors(source)
    slow = read_table(source, Reader.vector)
    assert quick.keys == list(slow)
    assert quick.values.dtype == (np.float32 if text else dtype)
    assert_array_equal(quick.values, np.array(list(slow.values()), quick.values.dtype))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("source", ["ark:a.ark", "ark:cat a.ark |", "scp:a.scp"])
def test_an_odd_entry_in_the_middle(source, text):
    odd = np.float64([1 + 2**-40] * 6)
    for part in ({"first": VALUES[0]}, dict(zip(KEYS, VALUES, strict=True))):
        kaldiio.save_ark("a.ark", part, "a.scp", append=True, text=text)
    kaldiio.save_ark("a.ark", {"odd": odd}, "a.scp", append=True)
    kaldiio.save_ark("a.ark", {key + "2": odd for key in KEYS}, "a.scp", append=True, text=True)
    table = open_vectors(source, most_bytes=0)
    assert table.keys[41:43] == ["odd", KEYS[0] + "2"]
    assert_array_equal(table.values[1:42], [*VALUES, odd])
    kaldiio.save_ark("a.ark", {KEYS[3]: odd}, "a.scp", append=True)
    with pytest.raises(InputError, match="duplicate key 'id3"):
        read_vectors(source)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("source", ["ark:a.ark", "scp:mixed.scp"])
def test_a_stored_table_is_indexed_as_an_array_is(sh, source):
    save("a"), save("b")
    sh("(sed -n 1~2p a.scp; sed -n 2~2p b.scp) | sort -r > mixed.scp")
    table, whole = open_vectors(source, most_bytes=0), read_vectors(source)
    assert isinstance(table, StoredTable)
    assert (table.keys, table.rows) == (whole.keys, whole.rows)
    on_disk, rows = table.values, np.random.default_rng(0).integers(-40, 40, 60)
    assert (on_disk.shape, on_disk.dtype, len(on_disk)) == ((40, 6), np.float32, 40)
    os.chdir("..")
    for index in [
        *(np.s_[:], np.s_[5:30:3], np.s_[7:7], -1, [39, 0], rows, rows.reshape(6, 10)),
        *(VALUES[:, 0] > 0, np.s_[:, 0], np.s_[rows, 1:3]),
    ]:
        assert_array_equal(on_disk[index], whole.values[index], strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(on_disk.subset(rows))), whole.values[rows])


@pytest.mark.usefixtures("small_blocks")
def test_a_stored_table_is_checked_and_notices_a_change():
    save(values=np.where(np.arange(40)[:, None] == 30, np.nan, VALUES))
    for source in ("ark:a.ark", "scp:a.scp"):
        with pytest.raises(InputError, match=r"'id30.*not finite"):
            open_vectors(source, most_bytes=0)
    for source, rows in [("ark,p:a.ark", range(30)), ("scp,p:a.scp", [*range(30), *range(31, 40)])]:
        with pytest.warns(DataWarning, match="id30"):
            table = open_vectors(source, most_bytes=0)
        assert isinstance(table, StoredTable)
        assert table.keys == [KEYS[row] for row in rows]
        assert_array_equal(table.values, VALUES[rows])
    save("b")
    os.replace("b.ark", "a.ark")
    with pytest.raises(InputError, match=r"a\.ark was changed"):
        table.values[3]


@pytest.mark.parametrize("source", ["ark:a.ark", "ark:cat a.ark |", "scp:sort -r a.scp |"])
def test_reading_allocates_little_beyond_the_matrix(source):
    kaldiio.save_ark("a.ark", dict.fromkeys(map(str, range(8000)), np.ones(1000, "f")), "a.scp")
    for most_bytes, bound in [(1 << 30, 1.3), (0, 1.3 if "cat" in source else 0.3)]:
        tracemalloc.start()
        with num_threads(2):
            n_bytes = open_vectors(source, most_bytes).values.nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < bound * n_bytes == bound * 32e6


def npy_script(convert, saver=np.save):
    for row, values in enumerate(VALUES):
        with open(f"{row}.npy", "wb") as file:
            saver(file, convert(values))
    Path("a.scp").write_text("".join(f"{k} {row}.npy\n" for row, k in enumerate(KEYS)), "utf-8")


def by_key(values):
    return dict(zip(KEYS, values, strict=True))


ARCHIVES = ["ark:a.ark", "scp:a.scp"]
NPZ = ["a.npz", "ark:a.npz", "npz:a.npz", "scp:a.npz", "ark:cat a.npz |"]
FORMS = {
    "single rows": (lambda: save(values=VALUES[:, None]), ARCHIVES),
    "single rows as text": (lambda: save(values=VALUES[:, None], text=True), ARCHIVES),
    "npy in an archive": (lambda: save(write_function="numpy"), ARCHIVES),
    "npy": (lambda: npy_script(lambda v: v), ["scp:a.scp"]),
    "npy of 1 x 1 x D": (lambda: npy_script(lambda v: v[None, None].astype(">f4")), ["scp:a.scp"]),
    "npz for each key": (lambda: npy_script(lambda v: v, np.savez), ["scp:a.scp"]),
    "npz": (lambda: np.savez("a.npz", **by_key(VALUES)), NPZ),
    "npz of rows": (lambda: np.savez_compressed("a.npz", **by_key(VALUES[:, None])), NPZ),
    "npz of a matrix": (lambda: np.savez("a.npz", x=np.asfortranarray(VALUES), ids=KEYS), NPZ),
}


@pytest.mark.parametrize(("write", "sources"), FORMS.values(), ids=FORMS)
def test_other_toolkits_vectors(write, sources):
    write()
    for source in sources:
        table = read_vectors(source)
        assert table.keys == KEYS
        assert_array_equal(table.values, VALUES, strict=True)


@pytest.mark.parametrize("method", [1, 2, 5])
def test_compressed_rows(method):
    save(values=VALUES[:, None], compression_method=method)
    expected = np.concatenate([row for _, row in kaldiio.load_ark("a.ark")])
    assert_allclose(read_vectors("ark:a.ark").values, expected, rtol=1e-6)


def test_a_mean_in_any_form():
    np.save("mean.npy", np.float16([[1, 2]]))
    Path("mean.vec").write_text("[ 0.1 2 ]")
    assert read_vector("mean.npy").tolist() == [1, 2]
    assert read_vector("mean.vec").tolist() == [0.1, 2]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([Trap()]), "a pickle"),
        (np.ones((2, 3)), r"shape \(2, 3\)"),
        (np.ones((3, 1)), r"shape \(3, 1\)"),
        (np.ones(3, complex), "expected numbers"),
        (np.array([1, np.nan]), "not finite"),
    ],
)
def test_bad_arrays_are_refused_and_nothing_is_unpickled(array, cause):
    np.save("a.npy", array)
    np.savez("a.npz", key=array)
    kaldiio.save_ark("a.ark", {"key": array}, write_function="numpy")
    Path("a.scp").write_text("key a.npy\n")
    for source in ("scp:a.scp", "a.npz", "ark:a.ark"):
        with pytest.raises(InputError, match=f"key 'key'.*{cause}"):
            read_vectors(source)
    assert not Path("sprung").exists()


def test_gz_names_are_read_and_written_as_gzip():
    with open_table("ark,scp:a.ark.gz,a.scp.GZ") as table:
        for key, values in by_key(VALUES).items():
            table.write_array(key, values)
    save()
    packed = Path("a.ark.gz").read_bytes()
    assert gzip.decompress(packed) == Path("a.ark").read_bytes()
    for source in ("ark:a.ark.gz", "scp:a.scp.GZ"):
        assert_array_equal(open_vectors(source, most_bytes=0).values, VALUES)
    Path("a.ark.gz").write_bytes(packed[:-3])
    with pytest.raises(InputError, match=r"cannot unpack a\.ark\.gz"):
        read_vectors("ark:a.ark.gz")

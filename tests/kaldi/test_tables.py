"""Tables in every form that Kaldi writes them, and as people save them."""

import pickle
import struct
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kaldi_mplda import DataWarning, InputError
from kaldi_mplda.formats import columns
from kaldi_mplda.formats.trials import KNOWN_NONTARGET, NONTARGET, TARGET, read_trials
from kaldi_mplda.kaldi import vectors
from kaldi_mplda.kaldi.tables import (
    read_counts,
    read_floats,
    read_number_table,
    read_tokens,
    read_word_table,
)
from kaldi_mplda.kaldi.vectors import read_vectors
from kaldi_mplda.kaldi.writers import open_table

KEYS = ["x^1", "007", "1e3", "NaN", "null", '"q,r', "#h", "说话人\u3000é", "it's", "a:1"]

SAVINGS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "spaces": lambda text: text.replace(" ", "   ").replace("\n", "  \n "),
    "trailing space": lambda text: text.replace("\n", " \n"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \n"),
    "no final newline": lambda text: text.rstrip("\n"),
}


@pytest.fixture(autouse=True)
def shortcuts_for_small_files(monkeypatch):
    monkeypatch.setattr(vectors, "_FEWEST_TEXT_BYTES", 0)


@pytest.fixture(params=SAVINGS.values(), ids=SAVINGS)
def save(request):
    def write(lines):
        Path("file").write_bytes(request.param("".join(f"{line}\n" for line in lines)).encode())
        return "file"

    return write


def test_numbers_as_saved(save):
    spellings = ["1e1", "+6", "-3", "12.", ".5", "0", "1E+01", "006", "-0.25", "7"]
    table = read_floats("ark:" + save(map(" ".join, zip(KEYS, spellings, strict=True))))
    assert table == dict(zip(KEYS, [10, 6, -3, 12, 0.5, 0, 10, 6, -0.25, 7], strict=True))
    assert read_counts("ark:" + save(["a 3", "b 1.0"])) == {"a": 3, "b": 1}


def test_words_as_saved(save):
    table = read_word_table("ark:" + save(f"{key} {' '.join(KEYS)}" for key in KEYS))
    assert (list(table.keys), list(table.words)) == (KEYS, KEYS * len(KEYS))
    assert table.sizes.tolist() == [len(KEYS)] * len(KEYS)
    assert read_tokens("ark:" + save(f"{k} {k}" for k in KEYS)) == {k: k for k in KEYS}


def test_text_vectors_and_scripts_as_saved(save):
    table = read_vectors("ark:" + save(f"{key}  [ 0 1e-05 {i} ]" for i, key in enumerate(KEYS)))
    assert table.keys == KEYS
    assert_array_equal(table.values, np.float32([[0, 1e-5, i] for i in range(len(KEYS))]))
    kaldiio.save_ark("a.ark", dict(zip(KEYS, table.values, strict=True)), "a.scp")
    again = read_vectors("scp:" + save(Path("a.scp").read_text("utf-8").split("\n")[:-1]))
    assert again.keys == KEYS
    assert_array_equal(again.values, table.values)


@pytest.mark.parametrize("form", ["{e} {t}", "{e} {t} {word}", "{digit} {e} {t}"])
@pytest.mark.parametrize("chunk", [16, 1 << 20])
def test_trials_as_saved(save, form, chunk, monkeypatch):
    monkeypatch.setattr(columns, "CHUNK_BYTES", chunk)
    words = ["Target", "NONTARGET"] * 5
    lines = [
        form.format(e=e, t=t, word=word, digit=int(word == "Target"))
        for e, t, word in zip(KEYS, KEYS[::-1], words, strict=True)
    ]
    parts = list(read_trials(save(lines)))
    assert [key for part in parts for key in part.enroll] == KEYS
    assert [key for part in parts for key in part.test] == KEYS[::-1]
    if form != "{e} {t}":
        assert np.concatenate([part.labels for part in parts]).tolist() == [TARGET, NONTARGET] * 5


def test_keys_that_look_like_voxceleb_labels():
    Path("file").write_text("1 0 target\n0 1 known_nontarget\n")
    (part,) = read_trials("file")
    assert (list(part.enroll), part.labels.tolist()) == (["1", "0"], [TARGET, KNOWN_NONTARGET])


@pytest.mark.parametrize("line", ["a", "a b maybe", "a b target x", "a,b"])
@pytest.mark.parametrize("chunk", [5, 1 << 20])
def test_a_bad_trial_is_found_by_its_line(line, chunk, monkeypatch):
    monkeypatch.setattr(columns, "CHUNK_BYTES", chunk)
    Path("file").write_text(f"a b\n\n\nc d\ne f\n{line}\ng h\n")
    with pytest.raises(InputError, match=f"file: line 6 \\('{line}'\\)"):
        list(read_trials("file"))


def test_mixed_archives_ranges_and_pipes_in_scripts():
    kaldiio.save_ark("a.ark", {"f": np.float32([1, 2]), "d": np.float64([3, 4])})
    with open("a.ark", "ab") as stream:
        stream.write(b"t [ 5\t6]\n")
    assert read_vectors("ark:a.ark").values.tolist() == [[1, 2], [3, 4], [5, 6]]
    kaldiio.save_mat("one.vec", np.float32([7, 8, 9]))
    Path("a.scp").write_text("a a.ark:2\nb one.vec[1:2]\nc echo '[ 0 1 ]' |\nd a.ark:2[:]\n")
    assert read_vectors("scp:a.scp").values.tolist() == [[1, 2], [8, 9], [0, 1], [1, 2]]


def test_binary_scalars():
    Path("a").write_bytes(
        b"a \0B\x04" + struct.pack("<f", 1.5) + b"b \0B\x08" + struct.pack("<d", 2)
    )
    assert read_floats("ark:a") == {"a": 1.5, "b": 2}
    Path("a").write_bytes(b"a \0B\x04" + struct.pack("<i", 3))
    assert read_counts("ark:a") == {"a": 3}


def test_the_permissive_flag():
    kaldiio.save_ark("a.ark", {key: np.float32([1, 2]) for key in "abc"}, "a.scp")
    Path("a.ark").write_bytes(Path("a.ark").read_bytes()[:-4])
    for kind in ("ark", "scp"):
        with pytest.warns(DataWarning, match=r"key 'c'.*truncated"):
            assert read_vectors(f"{kind},p:a.{kind}").keys == ["a", "b"]
        with pytest.raises(InputError, match="truncated"):
            read_vectors(f"{kind},p,np:a.{kind}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no vectors"),
        (b"a PKL" + pickle.dumps([1.0]), "a pickle"),
        (b"a \0BFV \x04\xff\xff\xff\x7f", "truncated"),
        (b"a \0BFV \x04\xff\xff\xff\xff", "truncated"),
        (b"a \0BFM \x04\2\0\0\0\x04\1\0\0\0" + bytes(8), "found a matrix"),
        (b"a  [\n 1 2\n 3 4 ]\n", "found a matrix"),
        (b"a  [ ]\n", "dimension is 0"),
        (b"a  [ 1e39 ]\n", "not finite"),
        (b"a  [ 1,5 ]\n", "decimal comma"),
        (b"a  [ " + b"1 " * 4097 + b"]\n", "4096"),
        (b"k" * 5000 + b" [ 1 ]\n", "limit of 4096 bytes"),
        (b"\xe9t\xe9  [ 1 ]\n", "not UTF-8"),
        ("a [ 1 ]".encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives(content, cause):
    Path("a.ark").write_bytes(content)
    with pytest.raises(InputError, match=f"a.ark: .*{cause}"):
        read_vectors("ark:a.ark")


@pytest.mark.parametrize("content", ["a 1 2\n3\n", " a\n1", "a 1\nb", "a 1\na 1\n", "a inf\n"])
def test_bad_tables_of_numbers(content):
    Path("file").write_text(content)
    with pytest.raises(InputError, match=r"file: .*key"):
        read_floats("ark:file")


@pytest.mark.parametrize("flags", ["ark,scp", "ark,t,f,scp"])
def test_written_tables_read_back(flags):
    with open_table(f"{flags}:a.ark,a.scp") as table:
        table.write_float("é", 12.5)
        table.write_float("b", 7)
    assert read_floats("ark:a.ark") == read_floats("scp:a.scp") == {"é": 12.5, "b": 7}
    with pytest.raises(InputError, match="ark,scp:"), open_table("scp,ark:a,b"):
        pass


@pytest.mark.parametrize("flags", ["ark,scp", "ark,t,scp"])
def test_written_arrays_lose_no_digit(flags):
    values = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    with open_table(f"{flags}:a.ark,a.scp") as table:
        table.write_array("matrix", values.T)
        table.write_array("vector", values[:, 0].astype(float))
    read = kaldiio.load_scp("a.scp")
    assert_array_equal(read["matrix"], values.T)
    assert_array_equal(read["vector"], values[:, 0])


@given(
    st.dictionaries(st.sampled_from(KEYS), st.sampled_from(KEYS), min_size=1),
    st.lists(st.sampled_from(KEYS), unique=True),
)
def test_tables_as_columns_join_as_dictionaries_do(table, keys):
    Path("words").write_text("".join(f"{key} {word}\n" for key, word in table.items()), "utf-8")
    Path("sizes").write_text("".join(f"{key} {len(w)}\n" for key, w in table.items()), "utf-8")
    expected = [len(table[key]) if key in table else np.nan for key in keys]
    assert_array_equal(read_number_table("ark:sizes").of(keys), expected)
    words = read_word_table("ark:words", one_each=True)
    numbers, distinct, missing = words.of(keys)
    assert [distinct[number] for number in numbers] == [table.get(key, key) for key in keys]
    assert [keys[row] for row in missing] == [key for key in keys if key not in table]
    rows = [keys.index(word) if word in keys else -1 for word in table.values()]
    assert words.rows_in(keys).tolist() == rows

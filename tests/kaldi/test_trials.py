"""Long lists: splitting them, looking their keys up, and writing scores beside them."""

import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kaldi_mplda import InputError
from kaldi_mplda.formats import trial_rows, words
from kaldi_mplda.formats.columns import Lines
from kaldi_mplda.formats.trial_rows import Batch, Keys, TrialRows


@given(st.lists(st.sampled_from([*"ab é\t\n\r\0\v", "\r\n", "word "])))
def test_lines_are_split_as_python_splits_them(pieces):
    data = "".join([*pieces, "\n"]).encode()
    expected = {n: line.split() for n, line in enumerate(data.splitlines(), 1) if line.split()}
    lines = Lines(data)
    assert [lines.line(row) for row in range(len(lines))] == list(expected)
    for index in range(3):
        column = [b"".join(line[index : index + 1]).decode() for line in expected.values()]
        assert list(lines.column(index)) == column


KEYS = st.lists(st.text("ab\0é", min_size=1, max_size=20), unique=True, min_size=1)


@given(table=KEYS, others=KEYS, few=st.sampled_from([0, 100]), colliding=st.booleans())
def test_words_are_found_as_in_a_dictionary(monkeypatch, table, others, few, colliding):
    monkeypatch.setattr(words, "_FEW_WORDS", few)
    table += [table[0] + "\0" * 21, table[0] + "\0" * 22] * colliding
    asked = [*others, *table[::-1], table[0] + "x" * 30]
    rows = words.Words.of(asked).rows_in(words.Words.of(table))
    assert rows.tolist() == [table.index(key) if key in table else -1 for key in asked]
    assert words.Words.of(table).are_distinct()
    assert not words.Words.of([*table, table[0]]).are_distinct()


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1))
def test_written_scores_keep_every_bit(monkeypatch, scores):
    monkeypatch.setattr(trial_rows, "_WRITE_ROWS", 3)
    keys, rows, stream = ["a", "é,1", "[long]"], np.arange(len(scores)), io.BytesIO()
    Batch((Keys("", keys),) * 2, rows % 3, rows % 2).write(stream, np.array(scores))
    *lines, last = stream.getvalue().decode().split("\n")
    found = [(e, t, np.float32(score)) for e, t, score in (line.split(" ") for line in lines)]
    assert (found, last) == ([(keys[i % 3], keys[i % 2], s) for i, s in enumerate(scores)], "")


def test_a_score_that_is_not_finite_is_not_written():
    batch = Batch((Keys("", ["a", "b"]),) * 2, np.array([0, 0]), np.array([0, 1]))
    with pytest.raises(InputError, match="'a b' is not finite"):
        batch.write(io.BytesIO(), np.array([1, np.nan]))


def complaint(trials, enroll):
    Path("trials").write_text(trials)
    test = Keys("test.ark", ["anna-2", "bob-2"])
    with pytest.raises(InputError) as raised:
        list(TrialRows("trials", enroll, test, skip_missing=False).batches(10))
    return str(raised.value)


def test_a_missing_key_is_shown_beside_one_that_is_there():
    message = complaint("bob/1.wav anna/2.wav\nbob/1.wav bob/2.wav\n", Keys("e", ["al", "bob-1"]))
    assert "Not in e: 'bob/1.wav' (it has keys such as 'bob-1')" in message
    assert "(it has keys such as 'anna-2')" in message
    assert "spk2utt" not in message


def test_trials_that_name_speakers_point_to_the_option():
    trials = "anna anna-2\nbob anna-2\n"
    assert "--enroll-spk2utt" in complaint(trials, Keys("e", ["anna-1", "bob-1"]))
    assert "--enroll-spk2utt" not in complaint(trials, Keys("e", ["A", "B"], grouped=True))

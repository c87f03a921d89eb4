"""Diarization as a command: its tables, its RTTM, and pyannote's folder as a model."""

import kaldiio
import numpy as np
import pytest

from tests.corpus import SNR, TABLES, TRAIN, read_keys, read_scores
from tests.speakers.test_diarization import VOICES, calls

CLUSTER = "ivector-mplda-cluster --segments=segments --rttm=rttm"
REST = "builtin:cosine ark:windows.ark ark,t:labels"


@pytest.fixture
def windows(tmp_path):
    """Three calls, of the voices 0 and 1, 2 and 0, and 1 and 3."""
    vectors, times, names, _ = calls((0, 1), (2, 0), (1, 3))
    table = {f"w{row:02}": vector for row, vector in enumerate(vectors)}
    kaldiio.save_ark(str(tmp_path / "windows.ark"), table)
    lines = (f"{key} call{n} {a} {b}\n" for key, n, (a, b) in zip(table, names, times, strict=True))
    (tmp_path / "segments").write_text("".join(lines))
    kaldiio.save_ark(str(tmp_path / "known.ark"), {"a": VOICES[0], "b": VOICES[3], "c": VOICES[3]})
    (tmp_path / "spk2utt").write_text("Zoë a\nagent b c\n", "utf-8")
    return table


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "1 2 1 2 1 2"),
        ("--max-speakers=1", "1 1 1"),
        ("--link", "1 2 3 1 2 4"),
        ("--enroll=ark:known.ark --enroll-spk2utt=ark:spk2utt", "Zoë 1 1 Zoë 1 agent"),
        ("--enroll=ark:known.ark --enroll-spk2utt=ark:spk2utt --link", "Zoë 1 2 Zoë 1 agent"),
        ("--enroll='ark:head -c 1036 known.ark |'", "a 1 1 a 1 2"),
        ("--link --match-threshold=1", "1 2 3 4 5 6"),
    ],
)
def test_the_labels_of_the_turns(sh, tmp_path, windows, options, expected):
    sh(f"{CLUSTER} {options} {REST}")
    turns = [line.split() for line in (tmp_path / "rttm").read_text("utf-8").splitlines()]
    assert " ".join(turn[7] for turn in turns) == expected
    assert {turn[2] for turn in turns} == {"1"}
    assert set((tmp_path / "labels").read_text("utf-8").split()[1::2]) == set(expected.split())


def test_a_window_with_no_vector_or_one_of_zeros_is_left_out(sh, tmp_path, windows):
    del windows["w00"]
    windows["w59"] = 0 * windows["w59"]
    kaldiio.save_ark(str(tmp_path / "windows.ark"), windows)
    sh("echo 'lost silent 0 1' >> segments")
    log = sh(f"{CLUSTER} {REST}").stderr
    assert "WARNING" in log
    assert "3 of 61 utterances have no vector" in log
    turns = (tmp_path / "rttm").read_text().splitlines()
    assert turns[0].startswith("SPEAKER call0 1 1.500 13.500")
    assert turns[-1].startswith("SPEAKER call2 1 15.000 13.500")
    assert len(read_keys(tmp_path / "labels")) == 58


def test_segments_in_any_order_give_the_same_rttm(sh, windows):
    sh(
        f"{CLUSTER} {REST}; mv rttm first; sort -r -o segments segments; {CLUSTER} {REST}; cmp rttm first"
    )


def test_an_open_end_needs_no_times_unless_there_is_an_rttm(sh, fails, windows):
    sh(f"sed -i '$s/30.0$/-1/' segments; ivector-mplda-cluster --segments=segments {REST}")
    assert "'w59' ends at -1" in fails(f"{CLUSTER} {REST}")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--link", "--link needs --reco2utt or --segments"),
        ("--enroll=ark:known.ark", "--enroll needs --reco2utt or --segments"),
        ("--segments=segments --enroll-spk2utt=ark:spk2utt", "needs --enroll"),
        ("--segments=segments --match-threshold=0", "needs --enroll or --link"),
        ("--segments=segments --min-speakers=3 --max-speakers=2", "above the greatest"),
        ("--num-speakers=3 --max-speakers=4", "not both"),
    ],
)
def test_options_that_do_not_go_together(fails, windows, options, cause):
    assert cause in fails(f"ivector-mplda-cluster {options} {REST}")


def test_an_exported_folder_is_a_model_to_every_command(sh, fails, corpus):
    sh(f"""
        ivector-mplda-train --num-components=1 {TRAIN} single
        ivector-mplda-copy --export-pyannote=folder single copy; cmp single copy
        ivector-mplda-score --raw-scores {SNR} single {TABLES} trials ours
        ivector-mplda-score folder {TABLES} trials theirs
        ivector-mplda-info folder
        ivector-mplda-identify folder {TABLES} matches
        ivector-mplda-calibrate folder {TABLES} trials calibration
        ivector-mplda-score-dense folder ark:test/spk2utt ark:test/ivector.ark ark:dense
        ivector-mplda-cluster folder ark:test/ivector.ark ark:found
        ivector-mplda-adapt folder ark:train/ivector.ark adapted
        ivector-mplda-score adapted {TABLES} trials new
    """)
    np.testing.assert_allclose(read_scores("theirs"), read_scores("ours"), atol=2e-3)
    assert np.corrcoef(read_scores("new"), read_scores("ours"))[0, 1] > 0.8
    assert "also reads" in fails("ivector-mplda-copy --export-pyannote=folder folder copy")
    assert "--num-components=1" in fails("ivector-mplda-copy --export-pyannote=none mplda other")
    assert not (corpus / "none").exists()
    assert not (corpus / "other").exists()

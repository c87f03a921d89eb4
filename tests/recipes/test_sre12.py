"""The SRE12 recipe, on a miniature corpus."""

import json
import os
import shutil
import sys
from itertools import product

import numpy as np
import pytest
import soundfile

from kaldi_mplda.formats.wave import open_recording
from tests.recipes import miniature_sre12 as miniature

SYSTEMS = ["kaldi", "plda", "hard", "soft", "fast", "default"]


def test_every_gender_and_condition_gets_a_table_and_plots(sre12_run):
    rows = sre12_run.rows("exp/RESULTS")[1:]
    cells = list(product(["female", "male"], ["cc3", "cc4", "cc5"], SYSTEMS))
    assert [tuple(row[:3]) for row in rows] == cells
    key = (sre12_run.corpora / miniature.KEY).read_text().split()[1:]
    assert sum(int(row[3]) + int(row[4]) for row in rows) == len(SYSTEMS) * len(key)
    for row in rows:
        folder = sre12_run.work / "exp/results" / row[0] / row[1]
        system = json.loads((folder / "results.json").read_text())["systems"][SYSTEMS.index(row[2])]
        assert float(row[5]) == pytest.approx(system["eer_percent"], abs=0.006)
        assert float(row[6]) == pytest.approx(system["min_c_primary"], abs=1e-4)
        assert (folder / "det.pdf").read_bytes().startswith(b"%PDF")
    for name in SYSTEMS:  # mixed-up channels or labels would give chance, 50%
        assert np.mean([float(row[5]) for row in rows if row[2] == name]) < 35


def test_a_later_stage_gives_the_same_results_and_ends_with_the_papers_tables(sre12_run, tmp_path):
    again = sre12_run.copy(tmp_path / "again")
    for folder in ("data/male/protocols", "exp/backend/male"):  # one gender takes half the time
        shutil.rmtree(again.work / folder)
    printed = again.run(*again.corpus, "--conditions=3,4,5", "--stage=8", "--nj=1").stdout
    assert again.scores() == {k: v for k, v in sre12_run.scores().items() if "female" in k}
    results = again.rows("exp/RESULTS")[1:]
    assert results == [row for row in sre12_run.rows("exp/RESULTS") if row[0] == "female"]

    tables = (again.work / "exp/papers/female/tables.md").read_text()
    assert printed.endswith(tables)
    first, second = (
        {row[0]: row[1:] for row in (line[2:-2].split(" | ") for line in text.splitlines()[2:])}
        for text in tables.split("\n\n")[1::2]
    )
    hard = ["hard 0,15", "hard 0,25", "hard 0,30", "hard 5,25"]
    assert list(first) == ["K = 1", *hard, "K = 3 exact"]
    assert list(second) == [
        "K = 1",
        *(f"K = {k} {how}" for how in ("exact", "top-1") for k in "234"),
    ]
    assert len({tuple(first[name][::3]) for name in hard}) > 1
    for name, system in {"K = 1": "plda", "K = 3 exact": "soft", "K = 3 top-1": "fast"}.items():
        figures = np.array(second[name], float).reshape(3, 3)
        expected = np.array([row[5:7] for row in results if row[2] == system], float)
        assert figures[:, :2] == pytest.approx(expected, abs=0.011)
        assert (figures[:, 2] > 0).all()


def test_each_side_is_its_own_speakers_audio(sre12_run, shared, monkeypatch):
    monkeypatch.chdir(sre12_run.work)
    readers = miniature.read_readers(shared / "audio")
    entries = sre12_run.table("data/male/clean/wav.scp")
    enrolments = [key.split("-") for key in entries if key[0] == "1"]
    assert {side for *_, side in enrolments} == {"a", "b"}
    for reader, corpus, name, side in enrolments:
        with open_recording(entries[f"{reader}-{corpus}-{name}-{side}"]) as audio:
            assert (audio.rate, audio.channels) == (8000, 1)
            decoded = audio.read()[:, 0]
        original = soundfile.read(readers[reader][2][int(name[1:3])])[0][:40000]
        assert np.corrcoef(decoded[: len(original)], original)[0, 1] > 0.97


def clips(recipe, folder, speaker):
    """Which of a speaker's clips a folder holds, and at which SNRs."""
    keys = recipe.table(f"data/female/{folder}/spk2utt").get(speaker, "").split()
    return {(int(key.split("-")[2][1:3]), "".join(key.split("-")[4:])) for key in keys}


def test_the_sets_follow_the_papers(sre12_run):
    def copied(numbers):
        return set(product(numbers, ["", "snr6", "snr15"]))

    def clean(numbers):
        return set(product(numbers, [""]))

    calls, microphones = range(4), range(4, 7)
    expected = {
        "ubm": clean([0, 1, 2, 4]),
        "protocols/tel/train": copied(calls) | clean(microphones),
        "protocols/tel/enroll": copied(calls),
        "protocols/mic/train": copied(microphones),
        "protocols/mic/enroll": copied(microphones),
    }
    for folder, held in expected.items():
        assert clips(sre12_run, folder, "100226") == held
        kept = copied([7]) if folder.endswith("enroll") else set()
        assert clips(sre12_run, folder, miniature.ONLY_SHORT) == kept
    snr = sre12_run.table("data/female/all/utt2snr")
    medians = [
        np.median([float(snr[key]) for key in snr if key[0] == "1" and key.endswith(ending)])
        for ending in ("snr6", "snr15", "-a")
    ]
    assert 4 < medians[0] < 11 < medians[1] < 19 < medians[2]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (miniature.KEY, "unknown_nontarget", "maybe", "'maybe' is none of target"),
        (miniature.KEY, "N,N,Y,N,N", "N,N,1,N,N", "line 2: columns 6 to 10"),
        (miniature.KEY, "100019,", "999999,", "--late-file-map"),
        (miniature.SPEAKER_TABLE, ",F,", ",X,", "line 2: expected a speaker"),
        (miniature.FILE_MAP, "x00002.sph", "gone.sph", "not below"),
        (miniature.FILE_MAP, "x04002.sph:a", "x04002.sph:b", "only one channel"),
        (miniature.FILE_MAP, "sp06-01", "sp05-01", "line 2: "),
    ],
)
def test_a_bad_list_stops_stage_0(sre12, name, old, new, message):
    path = sre12.corpora / name
    path.write_text(path.read_text().replace(old, new))
    assert message in sre12.error(*sre12.corpus, "--stop-stage=0")
    assert not (sre12.work / "exp/stages/0").exists()


def test_files_of_one_name_are_told_apart_or_reported(sre12):
    (path,) = sre12.corpora.rglob("x03002.sph")
    for disc in ("other", "disc2/data/phonecall/tel"):
        twin = sre12.corpora / "sre10" / disc / path.name
        twin.parent.mkdir(parents=True)
        twin.write_bytes(path.read_bytes())
        if disc == "other":
            sre12.run(*sre12.corpus, "--stop-stage=0")
            assert str(path) in sre12.table("data/female/clean/source.scp").values()
    assert "have one name" in sre12.error(*sre12.corpus, "--stop-stage=0")


def test_shorten_goes_through_sph2pipe(sre12, tmp_path):
    """The stand-in shows what sph2pipe is asked; no shorten data is decoded."""
    (path,) = sre12.corpora.rglob("x03002.sph")
    samples, rate = soundfile.read(path, dtype="int16")
    soundfile.write(f"{path}.wav", samples, rate)
    header = (
        "NIST_1A\n   1024\nchannel_count -i 2\nsample_coding -s27 ulaw,embedded-shorten-v2.00\n"
    )
    path.write_text(f"{header}end_head\n".ljust(1024))
    folders = [os.path.dirname(sys.executable), "/usr/bin", "/bin", str(tmp_path)]
    env = {**os.environ, "PATH": os.pathsep.join(folders), "KALDI_ROOT": ""}
    options = [*sre12.corpus, "--genders=Female", "--conditions=4", "--stop-stage=1", "--nj=1"]
    assert "needs sph2pipe" in sre12.error(*options, env=env)

    (tmp_path / "sph2pipe").write_text('#!/bin/sh\n[ "$1 $2 $3" = "-f wav -p" ] && cat "$4.wav"\n')
    (tmp_path / "sph2pipe").chmod(0o755)
    sre12.run(*options, env=env)
    entry = sre12.table("data/female/clean/wav.scp")["100032-sre10-x03002-a"]
    with open_recording(f"{sre12.work}/{entry}") as audio:
        assert np.array_equal(audio.read()[:, 0], samples[:, 0])


def test_channel_types_and_more_ubm_speech(sre12, sh, tmp_path):
    sh("""echo 'X04002.sph:A TEL' > types; mkdir more; cd more
        echo 'u u.wav' > wav.scp; echo 'u s' > utt2spk; echo 's F' > spk2gender""")
    sre12.run(*sre12.corpus, "--stop-stage=0", "--channel-types=types", "--ubm-data=more")
    assert (4, "snr6") in clips(sre12, "protocols/tel/enroll", "100032")
    assert (4, "") not in clips(sre12, "protocols/mic/train", "100032")
    assert "ubm-u" in sre12.table("data/female/ubm/utt2spk")
    assert "ubm-u" not in sre12.table("data/male/ubm/utt2spk")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("docs/NIST_SRE08_header_info.all.train.csv", "x01002.sph,ENG,interview,mic"),
        ("docs/NIST_SRE08_header_info.all.train.csv", "X01002,ENG,phonecall,mic"),
        ("keys/NIST_SRE08_short2.model.key", "10017,f,x01002:a,110118,interview,mic-12,ENG,USE"),
        ("keys/NIST_SRE08_short3.test.segment.key", "x01002,,,phonecall,ENG,110118:mic-05:USE"),
        ("", "channel_type -s3 mic"),
    ],
)
def test_sre08_microphone_speech_in_two_channels_is_no_call(sre12, name, line):
    if name:
        (sre12.corpora / "sre08" / name).parent.mkdir()
        (sre12.corpora / "sre08" / name).write_text(f"a,header\r\n{line}\r\n")
    else:
        (path,) = sre12.corpora.rglob("x01002.sph")
        sphere = path.read_bytes()
        header = sphere[:1024].replace(b"end_head", f"{line}\nend_head".encode())
        path.write_bytes(header[:1024] + sphere[1024:])
    messages = sre12.run(*sre12.corpus, "--stop-stage=0", "--genders=female").stderr
    assert (1, "snr6") in clips(sre12, "protocols/mic/enroll", "100032")
    assert {clip for clip, _ in clips(sre12, "protocols/tel/enroll", "100032")} == {0, 2, 3}
    assert "no list below --sre08 says" in messages  # of the other files

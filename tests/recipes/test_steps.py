"""The steps in utils/, on a user's own data folders."""

import shutil

import numpy as np
import pytest
import soundfile

pytestmark = pytest.mark.usefixtures("utils")


@pytest.fixture
def data(tmp_path, shared):
    """A data folder as Windows saves it: three utterances, the last silent."""
    for name, clip in zip("ab", sorted(shared.glob("audio/*/*/19/*/*.flac")), strict=False):
        shutil.copyfile(clip, tmp_path / f"{name} 1.flac")
    soundfile.write(tmp_path / "c 1.flac", np.zeros(8000), 8000)
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "wav.scp").write_text("\ufeffa a 1.flac\r\n\r\nb b 1.flac\r\nc c 1.flac")
    (folder / "utt2spk").write_text("a s\r\nb s\r\nc t\r\n")
    (tmp_path / "noise.scp").write_text(f"rain {shared}/audio/noise/rain.flac\n")
    return folder


def test_snr_in_jobs_is_that_of_one_run(sh, data, tmp_path):
    sh('"$utils/compute_snr.sh" --nj 9 data exp; compute-snr scp:data/wav.scp ark,t:one')
    assert (data / "utt2snr").read_text() == (tmp_path / "one").read_text()
    (data / "segments").write_text("a1 a 0 2.5\na2 a 2.5 5\nb1 b 0 -1\n")
    sh("""\"$utils/compute_snr.sh" --nj 2 data exp
        compute-snr --segments=data/segments scp:data/wav.scp ark,t:one""")
    assert (data / "utt2snr").read_text() == (tmp_path / "one").read_text()
    assert len((data / "utt2snr").read_text().splitlines()) == 3


def test_noisy_copies_make_a_data_folder(sh, data, tmp_path):
    for nj in (1, 3):
        sh(f'"$utils/add_noise.sh" --nj {nj} --snr 0:20 --suffix -n data noise.scp new{nj} exp{nj}')
    assert (tmp_path / "new3/utt2uniq").read_text() == "a-n a\nb-n b\nc-n c\n"
    assert (tmp_path / "new3/spk2utt").read_text() == "s a-n b-n\nt c-n\n"
    sh("cat exp3/run1/wav.?.ark | cmp - exp1/run1/wav.1.ark")


def test_copies_keep_the_durations_of_their_originals(sh, data, tmp_path):
    line = '"$utils/add_noise.sh" --nj 1 --snr 6 --suffix -n data noise.scp new exp'
    (data / "utt2dur").write_text("a 5.5\r\nb 4\r\nc 1\r\ngone 2\r\n")
    sh(line)
    assert (tmp_path / "new/utt2dur").read_text() == "a-n 5.5\nb-n 4\nc-n 1\n"
    sh(f"rm data/utt2dur; {line}")
    assert not (tmp_path / "new/utt2dur").exists()


@pytest.mark.parametrize(
    ("subtype", "amplitude", "rate"),
    [("FLOAT", 3, 8000), ("FLOAT", 3, 16000), ("PCM_16", 1.4, 16000), ("FLOAT", 0.5, 8000)],
)
def test_decoding_does_not_clip(sh, tmp_path, subtype, amplitude, rate):
    """The 16-bit file's samples miss the tone's peaks, and resampling finds them again."""
    seconds = np.arange(rate) / rate
    tone = amplitude * np.sin(4000 * np.pi * seconds + np.pi / 4) * np.sin(np.pi * seconds) ** 2
    soundfile.write(tmp_path / "loud.wav", tone[:: rate // 8000], 8000, subtype)
    sh(f"""mkdir data; echo a loud.wav > data/source.scp
        "$utils/decode_audio.sh" --nj 1 --format wav --sample-rate {rate} data exp""")
    decoded = soundfile.read((tmp_path / "data/wav.scp").read_text().split(None, 1)[1].strip())[0]
    assert decoded == pytest.approx(tone / max(abs(tone).max(), 1), abs=1e-3)


# Quotes as Kaldi's run.pl does, and like it does not set pipefail.
KALDI_RUNNER = r"""#!/bin/bash
[ "$1 $2" = "--mem 2G" ] || exit 1
for word in "${@:5}"; do
  if [[ $word != *' '* ]]; then line+="$word "
  elif [[ $word == *'"'* ]]; then line+="'$word' "
  else line+="\"$word\" "; fi
done
for n in $(seq "${3#JOB=1:}"); do bash -c "( ${line//JOB/$n} ) > ${4/JOB/$n} 2>&1" || exit 1; done
"""


def test_steps_under_a_runner_of_kaldis_kind(sh, fails, kaldi, data, tmp_path):
    (tmp_path / "my.sh").write_text(KALDI_RUNNER)
    (tmp_path / "my.sh").chmod(0o755)
    jobs = '--nj 2 --cmd "./my.sh --mem 2G"'
    sh(f"""cp -r "$utils/../egs/sre12/conf" .; mv data/wav.scp data/source.scp
        "$utils/decode_audio.sh" {jobs} data exp
        "$utils/compute_snr.sh" {jobs} data exp
        "$utils/make_features.sh" {jobs} data exp
        "$utils/score_trials.sh" {jobs} data/utt2spk out \\
            bash -c 'sed "s/$/ $0/" "$1" > "$2"' 'JOB $HOME'""")
    assert (data / "utt2snr").read_text().split()[::2] == ["a", "b"]
    assert (data / "feats.scp").read_text().split()[::2] == ["a", "b", "c"]  # job 2 is all silence
    assert (tmp_path / "out").read_text().startswith("a s JOB $HOME\n")
    # This fails at the head of a pipe only.
    sh("echo d no-such.wav >> data/wav.scp")
    assert "a job failed" in fails(f'"$utils/compute_snr.sh" {jobs} data exp', status=1)


def test_runs_into_one_folder_keep_each_others_archives(sh, kaldi, librispeech_run, data, tmp_path):
    """Also when a data folder is renamed, and its name used again."""
    (tmp_path / "extractor").symlink_to(librispeech_run.work / "exp/pooled/extractor")
    sh('cp -r "$utils/../egs/sre12/conf" .; sed -i /^[bc]/d data/utt2spk')

    def contents(folder):
        tables = (tmp_path / folder / name for name in ("wav.scp", "feats.scp", "ivector.scp"))
        paths = (table.read_text().split()[1].partition(":")[0] for table in tables)
        return [(tmp_path / path).read_bytes() for path in paths]

    def prepare(snr):
        sh(f"""\"$utils/add_noise.sh" --snr {snr} data noise.scp new exp
            "$utils/make_features.sh" new exp
            "$utils/extract_ivectors.sh" extractor new exp
            cp exp/ivector.scp new; mv new snr{snr}""")
        return contents(f"snr{snr}")

    first, second = prepare(6), prepare(15)
    assert contents("snr6") == first
    assert all(one != other for one, other in zip(first, second, strict=True))


def test_runs_at_the_same_time_share_a_folder(sh, data, tmp_path):
    sh("""mkdir a b; echo 'a a 1.flac' > a/source.scp; echo 'b b 1.flac' > b/source.scp
        for name in a b; do
          echo $name 0 > $name/utt2channel
          ("$utils/decode_audio.sh" $name exp; "$utils/compute_snr.sh" $name exp) &
        done
        wait -n; wait; compute-snr scp:data/wav.scp ark,t:both""")
    measured = "".join((tmp_path / name / "utt2snr").read_text() for name in "ab")
    assert measured == (tmp_path / "both").read_text()


@pytest.mark.parametrize(
    ("setup", "line", "kept", "message"),
    [
        (
            "cp -r data mine",
            "add_noise.sh --snr 6 data noise.scp mine exp",
            "mine/wav.scp",
            "a data folder already",
        ),
        (
            "cp -r data mine",
            "prepare_adaptation.sh data noise.scp mine exp",
            "mine/wav.scp",
            "a data folder already",
        ),
        (
            "ln -s wav.scp data/source.scp; echo a 0 > data/utt2channel",
            "decode_audio.sh data exp",
            "data/wav.scp",
            "replace the input",
        ),
        (
            "echo a 5 > data/utt2snr",
            "copy_snr.sh --utt-suffix -b data data",
            "data/utt2snr",
            "--utt-suffix right",
        ),
        (
            "echo x > model",
            "score_trials.sh data/utt2spk model cat model",
            "model",
            "replace the input",
        ),
        (
            "echo x > v",
            "score_trials.sh data/utt2spk v cat 'ark:cat ./v|'",
            "v",
            "replace the input",
        ),
    ],
)
def test_no_step_removes_a_users_data(sh, fails, data, tmp_path, setup, line, kept, message):
    sh(setup)
    before = (tmp_path / kept).read_bytes()
    assert message in fails(f'"$utils"/{line}', status=1)
    assert (tmp_path / kept).read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compute_snr.sh data 'my exp'", "cannot take the path 'my exp'"),
        ("compute_snr.sh nowhere exp", "nowhere/wav.scp is missing"),
        ("add_noise.sh data noise.scp new exp", "--snr is required"),
        ("add_noise.sh --snr 6 data noise.scp ./data exp", "a folder of their own"),
        ("add_noise.sh --snr 6 --utt-list noise.scp data noise.scp new exp", "1 utterances: rain"),
        ("copy_snr.sh data data", "utt2snr is missing"),
    ],
)
def test_bad_arguments(fails, data, line, message):
    assert message in fails(f'"$utils"/{line}', status=1)


def test_snrs_that_disagree_are_not_copied(sh, fails, data):
    sh("mkdir x y; echo a 5 > x/utt2snr; echo a 6 > y/utt2snr")
    assert "a has two different SNRs" in fails('"$utils/copy_snr.sh" data x y', status=1)
    assert "--utt-suffix right" in fails('"$utils/copy_snr.sh" --utt-suffix -b data x', status=1)


def test_trials_that_kaldi_drops_fail_the_step(sh, fails, kaldi, tmp_path):
    sh(r"""echo '<Plda> [ 0 0 ] [
        1 0
        0 1 ] [ 2 1 ] </Plda>' > plda; echo 'a [ 1 2 ]' > v; printf 'a a\na b\n' > trials
        echo old > scores""")
    line = '"$utils/score_trials.sh" --nj 1 trials scores ivector-plda-scoring plda ark:v ark:v'
    assert "only 1 of the 2 trials" in fails(line, status=1)
    assert not (tmp_path / "scores").exists()

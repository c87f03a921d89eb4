"""Time and memory of ivector-mplda-eval on simulated scores."""

from pathlib import Path

import numpy as np

from benchmarks.timing import Row, time_command, time_kaldi
from kaldi_mplda.formats.trial_rows import Batch, Keys
from kaldi_mplda.formats.words import Words, interleaved

_PEER = "paste -d' ' scores trials | cut -d' ' -f3,6 | compute-eer -"
_PEER_NAME = "paste and compute-eer"
_EVERYTHING = "--test-utt2snr=ark:utt2snr --utt2spk=ark:utt2spk"
_SERVICE = (
    "--test-utt2group=ark:utt2group --utt2spk=ark:utt2spk --false-alarm-rates=0.001 --ranks=1,5"
)


def rows(workdir: Path) -> list[Row]:
    """5 million trials. The peer needs its scores in trial order, and gives only the EER."""
    folder = _simulate(workdir / "evaluation", n_speakers=1000, n_tests=5000)
    peer = time_kaldi(_PEER, folder)
    return [
        Row(
            work,
            time_command(f"ivector-mplda-eval {arguments}", folder),
            _PEER_NAME,
            peer,
            target,
        )
        for work, arguments, target in [
            ("evaluation, 5 million trials", "trials scores", 2.0),
            ("evaluation, shuffled scores", "trials shuffled", 0),
            ("evaluation, SNR bands and intervals", f"{_EVERYTHING} trials scores", 0),
            ("evaluation, groups, safe thresholds and ranks", f"{_SERVICE} trials scores", 0),
        ]
    ]


def fifty_million(workdir: Path) -> list[Row]:
    """Time and peak memory at 50 million trials. The files take 6 GB of disk."""
    folder = _simulate(workdir / "evaluation_large", n_speakers=5000, n_tests=10_000)
    peer = time_kaldi(_PEER, folder)
    return [
        Row(work, time_command(f"ivector-mplda-eval {arguments}", folder), _PEER_NAME, peer)
        for work, arguments in [
            ("evaluation, 50 million trials", "trials scores"),
            ("the same, two systems, bands and intervals", f"{_EVERYTHING} trials scores shuffled"),
        ]
    ]


def _simulate(folder: Path, n_speakers: int, n_tests: int) -> Path:
    """Write every speaker against every test, a block at a time.

    A child's peak memory is never reported below that of its parent, so this has to stay small.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    speakers = [f"spk{i:05d}" for i in range(n_speakers)]
    tests = [f"spk{i % n_speakers:05d}-utt{i:06d}" for i in range(n_tests)]
    sides = Keys("", speakers), Keys("", tests)
    (folder / "utt2spk").write_text("".join(f"{key} {key[:8]}\n" for key in tests))
    (folder / "utt2group").write_text("".join(f"{key} group{key[7]}\n" for key in tests))
    (folder / "utt2snr").write_text("".join(f"{key} {rng.uniform(0, 40):.2f}\n" for key in tests))
    noise, n_trials = rng.normal(0, 4, 1_000_003), n_speakers * n_tests
    # Stepping by a large prime visits every trial once, and scatters both sides.
    for name, stride in (("trials", 1), ("scores", 1), ("shuffled", 2_654_435_761)):
        with open(folder / name, "wb") as stream:
            for start in range(0, n_trials, 200_000):
                trials = np.arange(start, min(start + 200_000, n_trials)) * stride % n_trials
                enroll, test = np.divmod(trials, n_tests)
                is_target = (enroll == test % n_speakers).astype(int)
                if name == "trials":
                    labels = Words.of(["nontarget", "target"], "\n").take(is_target)
                    keys = sides[0].spaced.take(enroll), sides[1].spaced.take(test)
                    stream.write(interleaved(*keys, labels))
                else:
                    scores = noise[trials % len(noise)] + 16 * is_target - 8
                    Batch(sides, enroll, test).write(stream, scores + trials / n_trials / 10)
    return folder

"""Training, adaptation and calibration, as commands and from Python."""

import shutil
from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Row, time_call, time_command, time_kaldi
from benchmarks.workloads import TRAIN, TRAINING_DATA, Job, Workshop
from kaldi_mplda import MixturePlda

KALDI = "ivector-compute-plda"
# The back end of Kaldi's sre16 recipe.
_CENTRED = "ark:ivector-subtract-global-mean scp:train/ivector.scp ark:- |"
_CHAIN = f"""
ivector-mean scp:train/ivector.scp mean.vec
ivector-compute-lda --total-covariance-factor=0.0 --dim=200 '{_CENTRED}' ark:train/utt2spk lda.mat
{KALDI} ark:train/spk2utt \
  '{_CENTRED} transform-vec lda.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |' plda
"""


def default_beside_kaldi(shop: Workshop, size: str, target: float = 0, *, megabytes: float) -> Row:
    ours = time_command(f"{TRAIN} ark:train/spk2utt scp:train/ivector.scp default", shop.folder)
    kaldi = time_kaldi(_CHAIN, shop.folder)
    return Row(f"default training, {size}", ours, "mean, LDA and PLDA", kaldi, target, megabytes)


def rows(shop: Workshop) -> Iterator[Row]:
    yield from _xvectors(Workshop(shop.folder / "xvectors", 512))
    for dimension in (512, 1024):
        small = Workshop(shop.folder / f"small{dimension}", dimension)
        small.data("train", np.full(250, 22))
        yield default_beside_kaldi(small, f"5,500 × {dimension:,}", 1 / 3, megabytes=2048)


def other_rows(shop: Workshop) -> Iterator[Row]:
    yield from _plain(shop)
    yield _calibration(shop)
    given = f"--utt2snr=ark:train/utt2snr {shop.model()} scp:train/ivector.scp"
    clustering = time_command(f"ivector-mplda-cluster {given} ark:out", shop.folder, 1)
    training = time_command(f"{TRAIN} {TRAINING_DATA} out", shop.folder)
    yield Row("clustering 205,000 vectors", clustering, "training on them", training, 0, 4096)


def _xvectors(shop: Workshop) -> Iterator[Row]:
    shop.training_data()
    training = default_beside_kaldi(shop, "205,000 × 512", 1 / 0.6, megabytes=1229)
    yield training
    given = "--utt2snr=ark:train/utt2snr default scp:train/ivector.scp"
    adapting = time_command(f"ivector-mplda-adapt {given} out", shop.folder)
    yield Row("adapting to 205,000 × 512", adapting, "training", training.ours, 1, 4096)
    shutil.rmtree(shop.folder)


def _plain(shop: Workshop) -> Iterator[Row]:
    sample, folder = shop.training_data(), shop.folder
    kaldi = time_kaldi(f"{KALDI} {TRAINING_DATA} out", folder)
    for size, target in ((1, 2), (3, 0.7)):
        options = f"--shrink=none --num-components={size}"
        plain = time_command(f"{TRAIN} {options} {TRAINING_DATA} out", folder)
        yield Row(f"training, K = {size}, --shrink=none", plain, KALDI, kaldi, target)
    default = time_command(f"{TRAIN} {TRAINING_DATA} out", folder)
    yield Row("default training", default, "our own with --shrink=none", plain, 1 / 8)
    model = MixturePlda(3, shrink="none")
    fit = time_call(lambda: model.fit(sample.vectors, sample.speakers, sample.snr))
    yield Row("Python: fit, K = 3, shrink='none'", fit, KALDI, kaldi)

    rest = f"{shop.model('plda')} ark:train/ivector.ark out"
    ours = time_command(f"ivector-mplda-adapt {rest}", folder)
    kaldi = time_kaldi(f"ivector-adapt-plda {rest}", folder)
    yield Row("adapting Kaldi's own model", ours, "ivector-adapt-plda", kaldi)


def _calibration(shop: Workshop) -> Row:
    keys = shop.keys[table := shop.singles("development", 2000)]
    lines = (f"{e} {t} {'non' * (e[:8] != t[:8])}target\n" for e in keys[::2] for t in keys[1::2])
    (shop.folder / "labelled").write_text("".join(lines))
    score = Job(table, table, "labelled").ours(shop.model())
    ours, peer = (
        time_command(c, shop.folder) for c in (score.replace("-score", "-calibrate"), score)
    )
    return Row("calibration, a million trials", ours, "our scoring of them", peer)

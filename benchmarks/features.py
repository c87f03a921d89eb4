"""Every feature of a default model as a command and from Python, small and large, by dimension."""

import shutil
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.timing import Row, time_call, time_command
from benchmarks.workloads import TRAIN, TRAINING_DATA, Job, Workshop, dense_job, sparse_job
from kaldi_mplda import MixturePlda


def rows(shop: Workshop) -> Iterator[Row]:
    """A survey, with one run of each."""
    for dimension in (192, 512, 1024):
        for n_speakers, n_vectors in ((100, 400), (1200, 30_000)):
            other = Workshop(shop.folder / "features", dimension, n_speakers)
            for work, command, call in _features(other, n_vectors):
                ours = time_command(command, other.folder, repeats=1)
                yield Row(
                    f"{work}, D = {dimension}", ours, "from Python", time_call(call, repeats=1)
                )
            shutil.rmtree(other.folder)


def _features(shop: Workshop, count: int) -> Iterator[tuple[str, str, Callable[[], object]]]:
    train = shop.training_data()
    yield (
        f"train on {len(train.snr):,}",
        f"{TRAIN} {TRAINING_DATA} default",
        lambda: MixturePlda().fit(train.vectors, train.speakers, train.snr),
    )
    model = MixturePlda.load(shop.folder / "default")
    sparse = sparse_job(shop, count)
    x, snr = shop.samples[sparse.test].vectors, shop.samples[sparse.test].snr
    pairs = np.random.default_rng(0).integers(count, size=(4 * count, 2))
    yield (
        f"score {len(pairs):,} pairs of {count:,}",
        sparse.ours("default"),
        lambda: model.score_pairs(x, x, pairs, snr, snr),
    )
    cohort = train.take(slice(5000))
    yield (
        "the same with a cohort",
        sparse.ours("default", "--cohort=ark:train/ivector.ark --cohort-utt2snr=ark:train/utt2snr"),
        lambda: model.score_pairs(
            x, x, pairs, snr, snr, cohort=cohort.vectors, cohort_snr=cohort.snr
        ),
    )
    given = f"--utt2snr=ark:{sparse.test}/utt2snr default ark:{sparse.test}/ivector.ark ark:out"
    yield (
        f"adapt to {count:,}",
        f"ivector-mplda-adapt {given.replace('ark:out', 'out')}",
        lambda: model.adapted(x, snr),
    )
    yield f"cluster {count:,}", f"ivector-mplda-cluster {given}", lambda: model.cluster(x, snr)
    yield from _all_pairs(shop, model, dense_job(shop, count // 40, count // 8))


def _all_pairs(
    shop: Workshop, model: MixturePlda, job: Job
) -> Iterator[tuple[str, str, Callable[[], object]]]:
    enroll, test = shop.samples[job.enroll], shop.samples[job.test]
    shape = f"{len(enroll.snr):,} × {len(test.snr):,}"
    yield (
        f"score {shape}",
        job.ours("default"),
        lambda: model.score_matrix(enroll.vectors, test.vectors, enroll.snr, test.snr),
    )
    yield (
        f"identify {shape}",
        job.identify("default"),
        lambda: model.enroll(enroll.vectors, enroll.snr).identify(test.vectors, test.snr),
    )
    given = f"--reco2utt={shop.recording(job.test)} --utt2snr=ark:{job.test}/utt2snr"
    yield (
        f"diarize {len(test.snr):,} segments",
        f"ivector-mplda-cluster {given} default ark:{job.test}/ivector.ark ark:out",
        lambda: model.cluster(test.vectors, test.snr, recording=True),
    )

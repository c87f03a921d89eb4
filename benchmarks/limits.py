"""Each stated limit beside a quarter of it, with one run of each."""

import shutil
from collections.abc import Callable, Iterator

from benchmarks.timing import Cost, Row, time_command
from benchmarks.workloads import TRAIN, TRAINING_DATA, Workshop, dense_job
from kaldi_mplda import limits

_MEGABYTES = 16 * 1024


def rows(shop: Workshop) -> Iterator[Row]:
    def training(dimension: int, options: str = "") -> Cost:
        other = Workshop(shop.folder / f"limit{dimension}", dimension, n_training_speakers=600)
        other.training_data()
        command = (
            f"{TRAIN} {options} {TRAINING_DATA} out; {dense_job(other, 100, 1000).ours('out')}"
        )
        cost = time_command(command, other.folder, repeats=1)
        shutil.rmtree(other.folder)
        return cost

    def recording(count: int, program: str) -> Cost:
        return time_command(shop.on_recording(program, count), shop.folder, repeats=1)

    jobs: list[tuple[str, int, Callable[[int], Cost]]] = [
        ("default training and scoring, D = {:,}", limits.MAX_HELD_OUT_DIMENSION, training),
        (
            "the same with --shrink=none, D = {:,}",
            limits.MAX_DIMENSION,
            lambda size: training(size, "--shrink=none"),
        ),
        (
            "default training and scoring, K = {}",
            limits.MAX_COMPONENTS,
            lambda size: training(512, f"--num-components={size}"),
        ),
        (
            "dense scoring of {:,} segments",
            limits.MAX_SEGMENTS,
            lambda size: recording(size, "score-dense"),
        ),
        (
            "diarization of {:,} segments by a threshold",
            limits.MAX_CLUSTERED_SEGMENTS,
            lambda size: recording(size, "cluster --threshold=0"),
        ),
    ]
    for work, limit, run in jobs:
        yield Row(work.format(limit), run(limit), "a quarter", run(limit // 4), 0, _MEGABYTES)

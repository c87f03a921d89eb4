"""Scoring through the Python interface."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.timing import Row, time_call
from benchmarks.workloads import Workshop
from kaldi_mplda import MixturePlda


def rows(shop: Workshop) -> Iterator[Row]:
    model = MixturePlda.load(shop.folder / shop.model())
    enroll, test, many = (shop.simulator.sample([10] * n) for n in (100, 500, 14_500))
    matrix = partial(model.score_matrix, enroll.vectors, test.vectors, enroll.snr, test.snr)
    top, exact = time_call(partial(matrix, top_n=1), 10), time_call(matrix, 10)
    # The product comes last: its BLAS threads spin for a while afterwards.
    left, right = enroll.vectors.astype(float), test.vectors.astype(float)
    product = time_call(lambda: left @ right.T, 10)
    yield Row("Python: score_matrix, top-1", top, "one float64 product", product, 1 / 1.5)
    yield Row("Python: score_matrix, exact", exact, "one float64 product", product, 1 / 6)

    x, snr = many.vectors, many.snr
    listed = partial(
        model.score_pairs,
        x,
        x,
        np.random.default_rng(0).integers(len(x), size=(580_000, 2)),
        snr,
        snr,
    )
    top, exact = time_call(partial(listed, top_n=1)), time_call(listed)
    yield Row("Python: score_pairs, sparse list, top-1", top, "exact", exact)

    one = partial(model.score_matrix, x[0], x[1], snr[0], snr[1])
    prepared = partial(model.enroll(x[0], snr[0]).score, x[1], snr[1])
    work = "Python: one trial, prepared enrolment"
    yield Row(work, time_call(prepared, 1000), "unprepared", time_call(one, 1000))

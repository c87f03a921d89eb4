"""Diarize simulated meetings of three lengths, with windows of 1.5 s every 0.25 s.

Kaldi's two programs get the shortest only, since their time and memory grow with its square.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.timing import Cost, Row, time_command, time_kaldi
from benchmarks.workloads import Workshop
from kaldi_mplda.simulation import Sample

SHIFT, SHIFTS_A_WINDOW, SHIFTS_A_TURN = 0.25, 6, 24
KALDI = "Kaldi's two programs, on 15 minutes"


def meeting(shop: Workshop, minutes: int, n_speakers: int) -> str:
    """Write a data folder. Each shift has a vector, and a window is the mean of those it covers."""
    rng, name = np.random.default_rng(0), f"meeting{minutes}-{n_speakers}"
    size = int(60 * minutes / SHIFT) + SHIFTS_A_WINDOW - 1
    turns = np.cumsum(rng.random(size) < 1 / SHIFTS_A_TURN)
    speakers = rng.integers(n_speakers, size=size)[turns]
    pieces = shop.simulator.sample(np.bincount(speakers))
    pieces = pieces.take(np.argsort(np.argsort(speakers, kind="stable")))
    vectors, snr = (
        sliding_window_view(values, SHIFTS_A_WINDOW, axis=0).mean(axis=-1)
        for values in (pieces.vectors, pieces.snr)
    )
    keys = [f"window{row:06}" for row in range(len(snr))]
    shop.keys[name] = Sample(vectors, speakers[: len(snr)], snr).write(shop.folder / name, keys)
    lines = (
        f"{key} call {row * SHIFT} {(row + SHIFTS_A_WINDOW) * SHIFT}\n"
        for row, key in enumerate(keys)
    )
    (shop.folder / name / "segments").write_text("".join(lines))
    return name


def rows(shop: Workshop) -> Iterator[Row]:
    def ours(name: str, model: str) -> Cost:
        command = (
            f"ivector-mplda-cluster --segments={name}/segments --utt2snr=ark:{name}/utt2snr "
            f"--rttm=rttm {model} ark:{name}/ivector.ark ark:labels"
        )
        return time_command(command, shop.folder)

    short, model = meeting(shop, 15, 8), shop.model()
    reco2utt = shop.recording(short)
    kaldi = time_kaldi(
        f"ivector-plda-scoring-dense {shop.model('plda')} {reco2utt} ark:{short}/ivector.ark "
        f"ark:dense; agglomerative-cluster ark:dense {reco2utt} ark:labels",
        shop.folder,
    )
    yield Row("diarization of 15 minutes", ours(short, model), KALDI, kaldi, 1)
    eight = meeting(shop, 60, 8)
    hour = ours(eight, model)
    yield Row("diarization of an hour", hour, KALDI, kaldi, 1, 1024)
    yield Row("the same with the cosine", ours(eight, "builtin:cosine"), KALDI, kaldi, 1, 1024)
    for n_speakers in (8, 80):
        cost = ours(meeting(shop, 600, n_speakers), model)
        work = f"diarization of ten hours, {n_speakers} speakers"
        yield Row(work, cost, "an hour, 8 speakers", hour, 1 / 12, 12 * 1024)

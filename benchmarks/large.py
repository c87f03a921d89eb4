"""Jobs whose memory matters: the largest corpora and recordings, and the most components."""

import shutil
from collections.abc import Iterator

from benchmarks.timing import Row, time_command
from benchmarks.training import default_beside_kaldi
from benchmarks.workloads import Workshop, dense_job


def rows(shop: Workshop) -> Iterator[Row]:
    voxceleb = Workshop(shop.folder / "voxceleb", 512)
    voxceleb.in_parts("train", n_parts=23, n_speakers=320, size=313)
    yield default_beside_kaldi(voxceleb, "2.3 million × 512", megabytes=4000)
    shutil.rmtree(voxceleb.folder)

    small, large = (
        time_command(shop.on_recording("score-dense", count), shop.folder)
        for count in (2000, 20_000)
    )
    limit = 1.5 * 4 * 20_000**2 / 2**20 + 300
    yield Row("one recording of 20,000 segments", large, "of 2,000", small, megabytes=limit)

    job, cohort = dense_job(shop, 10, 10), shop.singles("cohort", 5000)
    options = f"--cohort=ark:{cohort}/ivector.ark --cohort-utt2snr=ark:{cohort}/utt2snr"
    most = shop.model("k32", "--shrink=none --num-components=32")
    ours, three = (time_command(job.ours(m, options), shop.folder) for m in (most, shop.model()))
    yield Row("100 trials, a cohort of 5,000, K = 32", ours, "K = 3", three, megabytes=1024)

"""Scoring commands beside Kaldi's, as whole processes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.timing import Row, time_command, time_kaldi
from benchmarks.workloads import Job, Workshop, dense_job, sparse_job

KALDI = "ivector-plda-scoring"


def beside_kaldi(shop: Workshop, work: str, job: Job, *aims: float) -> Row:
    ours = time_command(job.ours(shop.model()), shop.folder)
    return Row(work, ours, KALDI, time_kaldi(job.kaldi(shop.model("plda")), shop.folder), *aims)


def main_rows(shop: Workshop) -> Iterator[Row]:
    dense, sparse, folder = dense_job(shop), sparse_job(shop), shop.folder
    full = shop.model("full", "--shrink=none")
    cohort = shop.singles("cohort", 5000)
    with_cohort = f"--cohort=ark:{cohort}/ivector.ark --cohort-utt2snr=ark:{cohort}/utt2snr"

    yield (first := beside_kaldi(shop, "dense list", dense, 50))
    for work, command, target in [
        ("dense list, cohort of 5,000", dense.ours(shop.model(), with_cohort), 15),
        ("dense list, full covariances", dense.ours(full), 35),
        ("dense list, Kaldi's own model", dense.ours("plda"), 0),
    ]:
        yield Row(work, time_command(command, folder), KALDI, first.peer, target)
    yield (first := beside_kaldi(shop, "sparse list", sparse, 6.5, 450))
    ours = time_command(sparse.ours(full), folder)
    yield Row("sparse list, full covariances", ours, KALDI, first.peer, 3)
    yield beside_kaldi(shop, "one enrolment, a million tests", dense_job(shop, 1, 1_000_000), 6)
    wide = Workshop(folder / "d1024", 1024, n_training_speakers=1200)
    work = "sparse list of 30,000 vectors, D = 1,024"
    yield beside_kaldi(wide, work, sparse_job(wide, 30_000), 4)
    yield from _start_up(shop)


def _pooled(
    shop: Workshop, work: str, model: str, test: str, enroll: str = "", count: int | None = None
) -> Row:
    """Speakers against every test, or `count` random trials. By default there are 1,000."""
    enroll = enroll or shop.data("speakers", np.random.default_rng(2).integers(1, 11, 1000))
    names = [f"spk{speaker:05d}" for speaker in np.unique(shop.samples[enroll].speakers)]
    job = Job(enroll, test, shop.trials("speaker-trials", names, shop.keys[test], count))
    ours = time_command(job.ours(model, f"--enroll-spk2utt=ark:{enroll}/spk2utt"), shop.folder)
    kaldi = (
        f"ivector-mean ark:{enroll}/spk2utt ark:{enroll}/ivector.ark ark:means ark,t:counts; "
        f"{KALDI} --num-utts=ark:counts plda ark:means ark:{job.test}/ivector.ark {job.trials} out"
    )
    return Row(work, ours, f"ivector-mean and {KALDI}", time_kaldi(kaldi, shop.folder))


def _archives(shop: Workshop) -> Iterator[Row]:
    job = sparse_job(shop)
    time_command(
        f"cd {job.test}; copy-vector ark:ivector.ark ark,t,scp:$PWD/text.ark,text.scp; "
        "for x in ivector text; do shuf --random-source=ivector.ark $x.scp > $x.shuf; done",
        shop.folder,
        repeats=1,
    )
    for form, table in [
        ("text archive", "ark:{}/text.ark"),
        ("shuffled scp, binary", "scp:{}/ivector.shuf"),
        ("shuffled scp, text", "scp:{}/text.shuf"),
    ]:
        yield beside_kaldi(shop, f"sparse list, {form}", replace(job, table=table), 2)


def _diarization(shop: Workshop) -> Iterator[Row]:
    calls = shop.data("calls", np.full(800, 125))
    keys = shop.keys[calls]
    lines = (f"call{i} {' '.join(keys[500 * i : 500 * (i + 1)])}\n" for i in range(200))
    (shop.folder / "reco2utt").write_text("".join(lines))
    rest = f"ark:reco2utt ark:{calls}/ivector.ark ark:matrices"
    ours = f"ivector-mplda-score-dense --utt2snr=ark:{calls}/utt2snr {shop.model()} {rest}"
    yield Row(
        "200 recordings of 500 segments",
        time_command(ours, shop.folder),
        "ivector-plda-scoring-dense",
        time_kaldi(f"ivector-plda-scoring-dense plda {rest}", shop.folder),
        5,
    )


def _start_up(shop: Workshop) -> Iterator[Row]:
    peer = time_command("python -c 'import numpy'", shop.folder, repeats=10)
    for work, command in [
        ("100 trials", dense_job(shop, 10, 10).ours(shop.model())),
        ("--help", "ivector-mplda-score --help"),
    ]:
        yield Row(work, time_command(command, shop.folder, 10), "importing NumPy", peer, 0.2)


def other_shapes(shop: Workshop) -> Iterator[Row]:
    """Shapes away from the main workloads. Dense lists here have a million trials."""
    for dimension in (192, 512):
        other = Workshop(shop.folder / f"d{dimension}", dimension, n_training_speakers=1200)
        yield beside_kaldi(other, f"dense list, D = {dimension}", dense_job(other, 500, 2000))
        work = f"sparse list of 30,000 vectors, D = {dimension}"
        yield beside_kaldi(other, work, sparse_job(other, 30_000))
    job = dense_job(shop, 500, 2000)
    three = beside_kaldi(shop, "dense list, D = 200", job)
    yield three
    for size in (2, 8):
        model = shop.model(f"k{size}", f"--num-components={size}")
        ours = time_command(job.ours(model), shop.folder)
        yield Row(f"dense list, K = {size}", ours, KALDI, three.peer)
    piped = Job(job.enroll, job.test, f"cat {job.trials} |", "ark:cat {}/ivector.ark |")
    yield beside_kaldi(shop, "dense list, pipes", piped)
    yield beside_kaldi(shop, "dense list, shuffled", dense_job(shop, 500, 2000, shuffled=True))
    yield beside_kaldi(shop, "dense list, long keys", dense_job(shop, 500, 2000, long_keys=True))
    sparse = sparse_job(shop)
    two_tables = replace(sparse, test=f"./{sparse.test}")
    separate = beside_kaldi(shop, "sparse list, each side read separately", two_tables)
    yield separate
    hard = shop.model("hard", "--preset=paper --alignment=hard")
    ours = time_command(sparse.ours(hard), shop.folder)
    yield Row("sparse list, the hard decision", ours, KALDI, separate.peer)
    yield _pooled(shop, "dense list of speakers, K = 8", "k8", job.test)
    work = "sparse list of 14,500 speakers"
    yield _pooled(shop, work, shop.model(), sparse.test, sparse.test, 580_000)
    yield _pooled(shop, "dense list of speakers", shop.model(), job.test)
    ours = time_command(job.ours(shop.fullest_model()), shop.folder)
    yield Row("dense list, every optional step on", ours, KALDI, three.peer)
    yield from _archives(shop)
    yield from _diarization(shop)

"""Training, adaptation and calibration, as commands and from Python."""

from collections.abc import Iterator

from benchmarks.timing import Row, time_call, time_command, time_kaldi
from benchmarks.workloads import TRAIN, TRAINING_DATA, Job, Workshop
from kaldi_mplda import MixturePlda

KALDI = "ivector-compute-plda"


def rows(shop: Workshop) -> Iterator[Row]:
    sample, folder = shop.training_data(), shop.folder
    kaldi = time_kaldi(f"{KALDI} {TRAINING_DATA} out", folder, repeats=3)
    for size, target in ((1, 2), (3, 0.7)):
        options = f"--shrink=none --num-components={size}"
        plain = time_command(f"{TRAIN} {options} {TRAINING_DATA} out", folder)
        yield Row(f"training, K = {size}, --shrink=none", plain, KALDI, kaldi, target)
    default = time_command(f"{TRAIN} {TRAINING_DATA} out", folder, repeats=2)
    yield Row("default training", default, "our own with --shrink=none", plain, 1 / 8)
    model = MixturePlda(3, shrink="none")
    fit = time_call(lambda: model.fit(sample.vectors, sample.speakers, sample.snr))
    yield Row("Python: fit, K = 3, shrink='none'", fit, KALDI, kaldi)

    rest = "ark:train/ivector.ark out"
    kaldi = time_kaldi(f"ivector-adapt-plda {shop.model('plda')} {rest}", folder)
    ours = f"ivector-mplda-adapt --utt2snr=ark:train/utt2snr {shop.model()} {rest}"
    yield Row(
        "adaptation to the training set", time_command(ours, folder), "ivector-adapt-plda", kaldi
    )
    adapt = time_call(lambda: model.adapted(sample.vectors, sample.snr))
    yield Row("Python: adapted", adapt, "ivector-adapt-plda", kaldi)

    keys = shop.keys[table := shop.singles("development", 2000)]
    lines = (f"{e} {t} {'non' * (e[:8] != t[:8])}target\n" for e in keys[::2] for t in keys[1::2])
    (folder / "labelled").write_text("".join(lines))
    score = Job(table, table, "labelled").ours("k3")
    calibrate = time_command(score.replace("-score", "-calibrate"), folder)
    yield Row(
        "calibration, a million trials",
        calibrate,
        "our scoring of them",
        time_command(score, folder),
    )

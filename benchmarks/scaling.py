"""How time and memory grow, and what sharing a node costs."""

from collections.abc import Iterator

from benchmarks.timing import Row, time_command
from benchmarks.workloads import TRAIN, TRAINING_DATA, Job, Workshop, dense_job, sparse_job

SMALLER = "the workload itself"


def rows(shop: Workshop) -> Iterator[Row]:
    model, folder = shop.model(), shop.folder
    dense = dense_job(shop)
    alone = time_command(dense.ours(model), folder)
    both = f"{dense.ours(model, output='other')} & {dense.ours(model)}; wait $!"
    yield Row("two dense jobs at once", time_command(both, folder), "one alone", alone, 0.5)
    serial = time_command(dense.ours(model, "--num-threads=1"), folder)
    yield Row("dense list, --num-threads=1", serial, "every core", alone)

    large = dense_job(shop, 5000, 10_000)
    yield Row("10 × dense list", time_command(large.ours(model), folder), SMALLER, alone, 1 / 12)
    piped = Job(large.enroll, large.test, f"cat {large.trials} {large.trials} |")
    ours = time_command(piped.ours(model, output="/dev/null"), folder)
    yield Row("100 million trials through a pipe", ours, "5 million", alone)
    (folder / large.trials).unlink()

    small, big = (
        time_command(sparse_job(shop, n).ours(model), folder) for n in (145_000, 1_450_000)
    )
    yield Row("10 × sparse list", big, SMALLER, small, 1 / 12, 3072)

    bigger = Workshop(folder / "large", n_training_speakers=50_000)
    bigger.training_data()
    size = (bigger.folder / "train/ivector.ark").stat().st_size / 2**20
    for name, options in (("--shrink=none", "--shrink=none"), ("default", "")):
        command = f"{TRAIN} {options} {TRAINING_DATA} out"
        small, big = (time_command(command, each.folder) for each in (shop, bigger))
        yield Row(f"10 × training, {name} (archive: {size:.0f} MB)", big, SMALLER, small, 1 / 12)

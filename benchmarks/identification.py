"""A gallery of 100,000 speakers, with a default model of 256 dimensions."""

from collections.abc import Iterator
from itertools import count
from statistics import median
from typing import Any

from benchmarks.timing import Cost, Row, time_call, time_command
from benchmarks.workloads import Job, Workshop
from kaldi_mplda import Enrollment, MixturePlda
from kaldi_mplda.simulation import Sample


def rows(main: Workshop) -> Iterator[Row]:
    shop = Workshop(main.folder / "identification", 256, n_training_speakers=1000)
    model = MixturePlda.load(shop.folder / shop.model("default", ""))
    job = Job(shop.singles("gallery", 100_000), shop.singles("tests", 10_000), "")
    people, tests = shop.samples[job.enroll], shop.samples[job.test]
    cohort = shop.training_data().take(slice(5000))

    def gallery(size: int, **options: Any) -> Enrollment:
        return model.enroll(people.vectors[:size], people.snr[:size], **options)

    for name, options in [
        ("", {}),
        (", with a cohort", {"cohort": cohort.vectors, "cohort_snr": cohort.snr}),
    ]:
        small, large = (_adding(gallery(size, **options), tests) for size in (100, 100_000))
        yield Row(f"adding a speaker to 100,000{name}", large, "to 100", small, 1 / 2)

    def identifying(enrolled: Enrollment, repeats: int) -> Cost:
        return time_call(lambda: enrolled.identify(tests.vectors[0], tests.snr[0]), repeats)

    first = Cost(median(identifying(gallery(100_000), 1).seconds for _ in range(5)))
    later = identifying(gallery(100_000), 51)
    product = time_call(lambda: people.vectors @ tests.vectors[0], 51)
    for work, cost in (("the first identification", first), ("a later one", later)):
        yield Row(work, cost, "a float32 product with the gallery", product, 1 / 4)
    ours = time_command(job.identify("default"), shop.folder)
    batch = time_call(lambda: [(people.vectors @ tests.vectors[:500].T).shape for _ in range(20)])
    yield Row("10,000 tests, as a command", ours, "their float32 product", batch, megabytes=1024)


def _adding(gallery: Enrollment, people: Sample) -> Cost:
    """The mean of 200 additions, so that any growing of arrays counts."""
    labels = count(10**6)

    def add() -> None:
        for row in range(200):
            gallery.add(next(labels), people.vectors[row], people.snr[row])

    return Cost(time_call(add).seconds / 200)

"""Galleries of up to a million speakers, with a default model of 256 dimensions."""

import os
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.timing import Cost, Row, time_call, time_command
from benchmarks.workloads import Job, Workshop
from kaldi_mplda import Enrollment, MixturePlda
from kaldi_mplda.simulation import Sample


def rows(main: Workshop) -> Iterator[Row]:
    shop = Workshop(main.folder / "identification", 256, n_training_speakers=1000)
    model = MixturePlda.load(shop.folder / shop.model())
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
    yield Row("10,000 tests, as a command", ours, "their float32 product", batch, 1 / 8, 1024)
    yield from service_rows(model, people, tests, shop.folder)


def service_rows(model: MixturePlda, people: Sample, tests: Sample, folder: Path) -> Iterator[Row]:
    """A gallery's file of a million speakers beside one of 1,000. The vectors repeat to fill it."""
    small, large = (_service(model, people, tests, folder, size) for size in (1000, 1_000_000))
    for work, cost in large.items():
        target = 0 if "identif" in work else 1 / 2
        yield Row(f"{work}, in a file of a million", cost, "of 1,000", small[work], target)
    descriptor = os.open(folder / "synced", os.O_WRONLY | os.O_CREAT | os.O_SYNC)
    synced = _each(lambda _: os.write(descriptor, bytes(1024)))
    os.close(descriptor)
    yield Row("a durable addition", large["adding a speaker"], "one synced write", synced)


def _service(
    model: MixturePlda, people: Sample, tests: Sample, folder: Path, size: int
) -> dict[str, Cost]:
    path, x, snr = folder / f"gallery{size}.db", tests.vectors, tests.snr
    rows = np.arange(size) % len(people.vectors)
    with model.open_gallery(path) as gallery:
        gallery.add_all([f"id{row}" for row in range(size)], people.vectors[rows], people.snr[rows])
    known = [f"id{row}" for row in np.random.default_rng(0).choice(size, 200, replace=False)]
    costs = {"opening": time_call(lambda: model.open_gallery(path).close())}
    with model.open_gallery(path) as gallery:
        for work, call in {
            "verifying": lambda i: gallery.verify(known[i], x[i], snr[i]),
            "adding a speaker": lambda i: gallery.add(f"new{i}", x[i : i + 3], snr[i : i + 3]),
            "verifying one with 3 utterances": lambda i: gallery.verify(f"new{i}", x[i], snr[i]),
            "removing a speaker": lambda i: gallery.remove(known[i]),
        }.items():
            costs[work] = _each(call)
        for work, repeats in (("loading for the first identification", 1), ("identifying", 9)):
            costs[work] = time_call(lambda: gallery.identify(x[0], snr[0]), repeats)
    path.unlink()
    return costs


def _each(call: Callable[[int], object]) -> Cost:
    """The median of 200 calls, each of which gets its own number."""
    numbers = count()
    return time_call(lambda: call(next(numbers)), 200)


def _adding(gallery: Enrollment, people: Sample) -> Cost:
    """The mean of 200 additions, so that any growing of arrays counts."""
    labels = count(10**6)

    def add() -> None:
        for row in range(200):
            gallery.add(next(labels), people.vectors[row], people.snr[row])

    return Cost(time_call(add).seconds / 200)

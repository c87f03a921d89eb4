"""How well the default's scores are calibrated, and what a labelled development set adds.

The development set is half of the evaluation speakers, and the other half tests. Each draw of the
halves is taken both ways.
"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from statistics import mean

import numpy as np
from dataset import COSINE, Dataset, Trials
from report import Report, error_rates, main, parser

from kaldi_mplda import MixturePlda, Quality, fit_fusion
from kaldi_mplda.arrays import Bools
from kaldi_mplda.scores.metrics import Metrics


def measure(data: Dataset, report: Report, arguments: Namespace) -> None:
    model = data.train.fit()
    systems = {
        "raw scores": {"raw_scores": True},
        "default": {},
        "default with a cohort": data.train.as_cohort(),
    }
    for name, trials in data.lists.items():
        for system, options in systems.items():
            metrics = trials.measure(model, **options)
            put_costs(report, "Out of the box", f"{system}, `{name}`", data.label, [metrics])

    trials = data.lists["trials"]
    splits = list(halves(trials, arguments.draws))
    for system, draws in calibrations(model, trials, splits).items():
        put_costs(report, "With a development set", system, data.label, draws)
    for system, draws in fusions(model, data, splits).items():
        report.put("Fusion: EER % / minDCF", system, data.label, error_rates(*draws))


def halves(trials: Trials, n_draws: int) -> Iterator[tuple[Bools, Bools]]:
    """The trials to fit on, and those to test on. They share no speaker."""
    for seed in range(n_draws):
        everyone = np.random.default_rng(seed).permutation(np.union1d(*trials.speakers))
        one, other = map(trials.among, np.array_split(everyone, 2))
        yield from ((one, other), (other, one))


def calibrations(
    model: MixturePlda, trials: Trials, splits: list[tuple[Bools, Bools]]
) -> dict[str, list[Metrics]]:
    results, sides = defaultdict(list), (trials.enroll.utterances, trials.test.utterances)
    for fit, test in splits:
        fitted = model.calibrate(*sides, trials.pairs[fit], trials.is_target[fit])
        results["default"].append(trials.take(test).measure(model))
        results["`ivector-mplda-calibrate`"].append(
            trials.take(test).measure(model, calibration=fitted)
        )
    return results


def fusions(
    model: MixturePlda, data: Dataset, splits: list[tuple[Bools, Bools]]
) -> dict[str, list[Metrics]]:
    trials, results = data.lists["trials"], defaultdict(list)
    enroll, test = trials.enroll.utterances, trials.test.utterances
    qualities = Quality(enroll.snr, enroll.durations), Quality(test.snr, test.durations)
    cosine = trials.score(COSINE, mean=data.train.mean)
    as_norm, default = trials.score(COSINE, **data.train.as_norm()), trials.score(model)
    systems = [  # a system's name and scores, and those of its fusion
        ("centred cosine", cosine, "centred cosine and quality terms", [cosine]),
        ("cosine with AS-norm", as_norm, "cosine with AS-norm and quality terms", [as_norm]),
        ("default", default, "default, cosine with AS-norm and quality terms", [default, as_norm]),
    ]
    for fit, held in splits:
        known, tested = trials.take(fit), trials.take(held)
        for name, scores, fused_name, parts in systems:
            fusion = fit_fusion([p[fit] for p in parts], known.is_target, known.pairs, *qualities)
            fused = fusion.apply([p[held] for p in parts], tested.pairs, *qualities)
            results[name].append(tested.metrics(scores[held]))
            results[fused_name].append(tested.metrics(fused))
    return results


def put_costs(report: Report, title: str, row: str, column: str, draws: list[Metrics]) -> None:
    for name, fields in {"Cllr": ("cllr", "min_cllr"), "DCF": ("act_dcf", "min_dcf")}.items():
        cell = " / ".join(f"{mean(getattr(m, field) for m in draws):.3f}" for field in fields)
        report.put(f"{title}: actual / minimum {name}", row, column, cell)


if __name__ == "__main__":
    main(parser(__doc__, ["draws"]), "calibration.md", measure)

"""How well the default's scores are calibrated, and what the calibration costs in ranking.

The second model is trained without the noisy copies, so its trials are unlike its training.
"""

from argparse import Namespace

from dataset import Dataset
from report import Report, error_rates, main, parser


def measure(data: Dataset, report: Report, _: Namespace) -> None:
    for training, side in {"default": data.train, "clean training": data.train.originals}.items():
        model = side.fit()
        for row, raw in {training: False, f"{training}, raw": True}.items():
            metrics = data.trials.measure(model, raw_scores=raw)
            for title, cell in {
                "EER % / minDCF": error_rates(metrics),
                "Actual / minimum DCF": f"{metrics.act_dcf:.3f} / {metrics.min_dcf:.3f}",
                "Actual / minimum Cllr": f"{metrics.cllr:.3f} / {metrics.min_cllr:.3f}",
            }.items():
                report.put(title, row, data.label, cell)


if __name__ == "__main__":
    main(parser(__doc__), "calibration.md", measure)

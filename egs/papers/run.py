"""Make the tables and figures of both papers from ready-made vectors. Needs Kaldi on PATH."""

from argparse import Namespace

import numpy as np
from dataset import COSINE, Dataset
from kaldi_plda import KaldiPlda
from papers_systems import HARD, PLDA, SIZES, System, hard_decision, soft_decision
from report import Report, main, parser

from kaldi_mplda.scores import plots
from kaldi_mplda.scores.comparison import compare_systems

SYSTEMS = [
    PLDA,
    *HARD,
    hard_decision(),
    *(soft_decision(size, top) for size in SIZES for top in (None, 2, 1) if top != size),
    System("K = 3 without SNR", "vector", {"alignment": "vector"}),
]
PLOTTED = ["Kaldi", "K = 1", "hard 5,25", "K = 3 exact", "K = 3 top-1"]


def measure(data: Dataset, report: Report, _: Namespace) -> None:
    data = data.without("utt2dur", "utt2uniq")  # the papers use neither
    kaldi = KaldiPlda(data.train, report.path(data.label, "kaldi"))
    trainings = {system.model: system.training for system in SYSTEMS}
    models = {name: data.train.fit(preset="paper", **given) for name, given in trainings.items()}
    snr = np.asarray(data.test.utterances.snr)
    for name, trials in data.lists.items():
        scores = {
            "Kaldi": kaldi.score(trials),
            "cosine with AS-norm": trials.score(COSINE, **data.train.as_norm()),
            **{s.name: trials.score(models[s.model], **s.scoring) for s in SYSTEMS},
        }
        for system, values in scores.items():
            metrics = trials.metrics(values)
            cell = f"{metrics.eer_percent:.2f} / {metrics.min_c_primary:.3f}"
            report.put(f"`{name}`: EER % / minimum C_primary", system, data.label, cell)
        shown = {system: scores[system] for system in PLOTTED}
        plotted = compare_systems(shown, trials.is_target, trials.pairs, test_snr=snr)
        report.plot(plots.plot_det(plotted), data.label, name, "det.png")
        report.plot(plots.plot_eer_by_snr(plotted), data.label, name, "eer_by_snr.png")

    gate = models["k3"].backend.trained("to plot").gate
    histogram = plots.plot_snr_histogram(snr, gate.weights, gate.means, gate.stds)
    report.plot(histogram, data.label, "snr_histogram.png")
    posteriors = plots.plot_pair_posteriors(np.exp(gate.log_posteriors(snr)))
    report.plot(posteriors, data.label, "pair_posteriors.png")


if __name__ == "__main__":
    main(parser(__doc__), "results.md", measure)

"""The default system beside Kaldi and the cosine, and what each of its parts is worth.

With --real, the last set's model also goes to other corpora, so that one run prints every set.
Needs Kaldi on PATH.
"""

from argparse import Namespace

import real_corpora
from dataset import COSINE, Dataset
from kaldi_plda import KaldiPlda
from report import Report, error_rates, main, parser

from kaldi_mplda.scores.comparison import compare_systems
from kaldi_mplda.scores.plots import plot_eer_by_snr

KALDI, AS_NORM, DEFAULT = "Kaldi", "cosine with AS-norm", "default"


def measure(data: Dataset, report: Report, arguments: Namespace) -> None:
    train, bare = data.train, data.without("utt2dur", "utt2snr")
    kaldi, default = KaldiPlda(train, report.path(data.label, "kaldi")), train.fit()
    systems = {  # Each has its data, its model and its scoring options.
        AS_NORM: (data, COSINE, train.as_norm()),
        DEFAULT: (data, default, {}),
        "default with a cohort": (data, default, train.as_cohort()),
        "no audio": (bare, bare.train.fit(alignment="vector"), {}),
        "one component": (data, train.fit_one_component(default), {}),
        "`--covariance=full`": (data, train.fit(covariance="full"), {}),
        "`--shrink=none`": (data, train.fit(shrink="none"), {}),
    }
    for name, trials in data.lists.items():
        scores = {KALDI: kaldi.score(trials)}
        for system, (source, model, options) in systems.items():
            scores[system] = source.lists[name].score(model, **options)
        for system, values in scores.items():
            cell = error_rates(trials.metrics(values))
            report.put(f"`{name}`: EER % / minDCF", system, data.label, cell)

        for base in (KALDI, AS_NORM):
            before, after = compare_systems(
                {key: scores[key] for key in (base, DEFAULT)},
                *(trials.is_target, trials.pairs),
                speakers=trials.speakers,
            ).overall.results
            change = after.metrics.eer_percent - before.metrics.eer_percent
            interval = after.differences["eer_percent"]
            cell = f"{change:+.2f} [{interval.low:+.2f}, {interval.high:+.2f}]"
            title = f"`{name}`: change in EER, with its 95% interval"
            report.put(title, f"{DEFAULT} − {base}", data.label, cell)

        plotted = compare_systems(
            {system: scores[system] for system in (KALDI, AS_NORM, DEFAULT)},
            *(trials.is_target, trials.pairs),
            test_snr=data.test.utterances.snr,
            speakers=trials.speakers,
        )
        report.plot(plot_eer_by_snr(plotted), data.label, name, "eer_by_snr.png")
    report.path(data.label, "default.txt").write_text(default.summary(), "utf-8")
    if arguments.real and data is arguments.last:
        real_corpora.measure(data, arguments.real, report)


if __name__ == "__main__":
    main(parser(__doc__, ["real"]), "ablation.md", measure)

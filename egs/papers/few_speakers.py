"""Train on forty speakers from outside a corpus, and score that corpus beside the plain cosine."""

from argparse import Namespace
from collections import defaultdict

from dataset import COSINE, Dataset
from report import Report, error_rates, main, parser, worst

N_SPEAKERS = 40


def measure(data: Dataset, report: Report, arguments: Namespace) -> None:
    for corpus in arguments.corpora:
        others, trials = data.train.split(corpus)[1], data.trials.of_corpus(corpus)
        results = defaultdict(list, {"plain cosine": [trials.measure(COSINE)]})
        for seed in range(arguments.draws):
            few = others.draw_speakers(N_SPEAKERS, seed)
            default = few.fit()
            for system, (model, options) in {
                "cosine with AS-norm": (COSINE, few.as_norm()),
                "default": (default, {}),
            }.items():
                results[system].append(trials.measure(model, **options))
        for system, draws in results.items():
            cell = error_rates(*draws) + f" ({worst(draws).eer_percent:.2f})" * (len(draws) > 1)
            title = "EER % / minDCF (the worst draw's EER)"
            report.put(title, system, f"{data.label}, {corpus}", cell)


if __name__ == "__main__":
    main(parser(__doc__, ["corpora", "draws"]), "few_speakers.md", measure)

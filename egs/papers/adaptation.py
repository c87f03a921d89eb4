"""Adapt a model without labels: to a corpus that its training lacked, and to its own domain.

Needs Kaldi on PATH.
"""

from argparse import Namespace

from dataset import COSINE, Dataset
from kaldi_plda import KaldiPlda
from report import Report, error_rates, main, parser, worst

from kaldi_mplda import MixturePlda

FEW_NEW_SPEAKERS, FEW_OWN_SPEAKERS = 20, 10


def measure(data: Dataset, report: Report, arguments: Namespace) -> None:
    labelled = data.train.fit()
    for corpus in arguments.corpora:
        new_domain(data, corpus, labelled, report, arguments.draws)
    own_domain(data, labelled, report, arguments.draws)


def new_domain(
    data: Dataset, corpus: str, labelled: MixturePlda, report: Report, n_draws: int
) -> None:
    """Train without the corpus, take its training vectors as unlabelled, and score its trials."""
    (new, old), trials = data.train.split(corpus), data.trials.of_corpus(corpus)
    column = f"{data.label}, {corpus}"
    kaldi, model = KaldiPlda(old, report.path(data.label, f"kaldi_without_{corpus}")), old.fit()
    for system, scores in {
        "Kaldi adapted": kaldi.score_adapted(trials, new),
        "cosine with AS-norm": trials.score(COSINE, **new.as_norm(by_speaker=False)),
        "unadapted": trials.score(model),
        "re-centred": trials.score(model, mean=new.mean),
        "adapted": trials.score(model.adapted(new.utterances)),
        "trained with labels": trials.score(labelled),
    }.items():
        cell = error_rates(trials.metrics(scores))
        report.put("A new domain: EER % / minDCF", system, column, cell)

    seeds = range(n_draws)
    for name, draws in {
        "one vector a recording": [new.draw_copies(seed) for seed in seeds],
        f"{FEW_NEW_SPEAKERS} speakers": [new.draw_speakers(FEW_NEW_SPEAKERS, s) for s in seeds],
    }.items():
        centred = [trials.measure(model, mean=some.mean) for some in draws]
        adapted = [trials.measure(model.adapted(some.utterances)) for some in draws]
        ratios = [a.eer_percent / c.eer_percent for a, c in zip(adapted, centred, strict=True)]
        for row, cell in {
            "re-centred": error_rates(*centred),
            "adapted": error_rates(*adapted),
            "worst draw's EER against re-centred": f"{max(ratios) - 1:+.1%}",
        }.items():
            report.put("Less of the new domain: EER % / minDCF", f"{name}: {row}", column, cell)


def own_domain(data: Dataset, model: MixturePlda, report: Report, n_draws: int) -> None:
    """Adapt to test vectors, where there is no change of domain to find."""
    trials, test, few = data.trials, data.test, FEW_OWN_SPEAKERS
    sides = [test, *(test.draw_speakers(few, seed) for seed in range(n_draws))]
    whole, *drawn = (trials.measure(model.adapted(side.utterances)) for side in sides)
    for row, draws in {
        "unadapted": [trials.measure(model)],
        "all test vectors": [whole],
        f"{few} drawn speakers, mean": drawn,
        f"{few} drawn speakers, worst": [worst(drawn)],
    }.items():
        report.put("The model's own domain: EER % / minDCF", row, data.label, error_rates(*draws))


if __name__ == "__main__":
    main(parser(__doc__, ["corpora", "draws"]), "adaptation.md", measure)

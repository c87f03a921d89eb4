"""Take a model to other corpora, beside the cosine and Kaldi. This is `ablation.py --real`.

Each corpus has two halves with different speakers. Every system learns from one half and scores
the other, both ways round, and a cell is the mean of the two.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import mean

from dataset import COSINE, Dataset, Side, Trials
from kaldi_plda import KaldiPlda
from report import Report

from kaldi_mplda import InputError, MixturePlda
from kaldi_mplda.arrays import Floats
from kaldi_mplda.scores.metrics import Metrics

BASELINE = "cosine with AS-norm"
HALVES = ("a", "b")
LISTS = ("trials", "trials_noisy")
# The baseline normalises by this share of its cohort, and by no fewer vectors than the second.
TOP_SHARE, LEAST_TOP = 0.1, 20

System = Callable[[Trials], Floats]


def measure(data: Dataset, folder: Path, report: Report) -> None:
    """Train on `data`, and go to each corpus in `folder`."""
    corpora = sorted(half.parent for half in folder.glob(f"*/{HALVES[0]}"))
    if not corpora:
        raise InputError(f"{folder} holds no corpus with the halves a/ and b/")
    kaldi = KaldiPlda(data.train, report.path(data.label, "kaldi_for_corpora"))
    model = data.train.fit()
    single = data.train.fit_one_component(model)
    results = defaultdict[tuple[str, str], dict[str, list[Metrics]]](lambda: defaultdict(list))
    for corpus in corpora:
        sides = {half: Side.read(corpus / half, data.name) for half in HALVES}
        for known, scored in (HALVES, HALVES[::-1]):
            learnt, tested = sides[known], sides[scored]
            own = report.path(data.label, corpus.name, f"kaldi_{known}")
            systems = dict(baselines(kaldi, learnt, own)) | dict(ours(model, single, learnt))
            for name in LISTS:
                trials = Trials.read(corpus / scored / f"{name}.gz", tested, tested, False)
                for system, score in systems.items():
                    results[name, system][corpus.name].append(trials.metrics(score(trials)))
    for (name, system), by_corpus in results.items():
        put_row(report, name, system, by_corpus, results[name, BASELINE])


def baselines(kaldi: KaldiPlda, learnt: Side, folder: Path) -> Iterator[tuple[str, System]]:
    originals = learnt.originals
    top = max(LEAST_TOP, int(TOP_SHARE * len(originals.keys)))
    as_norm = originals.as_norm(by_speaker=False, top=top)
    yield BASELINE, partial(Trials.score, model=COSINE, **as_norm)
    yield "Kaldi, adapted on originals", partial(kaldi.score_adapted, unlabelled=originals)
    yield "Kaldi, adapted with copies", partial(kaldi.score_adapted, unlabelled=learnt)
    yield "Kaldi, trained on the corpus", KaldiPlda(learnt, folder).score


def ours(model: MixturePlda, single: MixturePlda, learnt: Side) -> Iterator[tuple[str, System]]:
    for name, system in {
        "unadapted": model,
        "adapted on originals": model.adapted(learnt.originals.utterances),
        "adapted with copies": model.adapted(learnt.utterances),
        "one component, adapted with copies": single.adapted(learnt.utterances),
        "adapted with labels": model.adapted(learnt.utterances, speakers=learnt.speakers),
        "trained on the corpus": learnt.fit(),
    }.items():
        yield f"ours, {name}", partial(Trials.score, model=system)


def put_row(
    report: Report,
    name: str,
    system: str,
    by_corpus: dict[str, list[Metrics]],
    baseline: dict[str, list[Metrics]],
) -> None:
    title, ratios = f"Other corpora, `{name}`", []
    for corpus, halves in by_corpus.items():
        eer = mean(half.eer_percent for half in halves)
        ratios.append(eer / mean(half.eer_percent for half in baseline[corpus]))
        report.put(f"{title}: EER %", system, corpus, f"{eer:.2f}")
        actual, least = mean(h.act_dcf for h in halves), mean(h.min_dcf for h in halves)
        report.put(f"{title}: actual / minimum DCF", system, corpus, f"{actual:.2f} / {least:.2f}")
    report.put(f"{title}: EER %", system, "against the cosine", f"{mean(ratios) - 1:+.1%}")

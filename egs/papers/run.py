"""Make the tables and figures of both papers from ready-made vectors. Needs Kaldi on PATH."""

from comparison import Comparison, table
from tables import HARD, PLDA, SIZES, System, hard_decision, measure, soft_decision, train_and_score

KALDI = "Kaldi PLDA"
SYSTEMS = [
    PLDA,
    *HARD,
    hard_decision(),
    *(soft_decision(size, top) for size in SIZES for top in (None, 2, 1) if top != size),
    System("K = 3 without SNR", "vector", "--alignment=vector"),
]
PLOTTED = [KALDI, "K = 1", "hard 5,25", "K = 3 exact", "K = 3 top-1"]


def main() -> None:
    work = Comparison.from_arguments(__doc__)
    work.cosine("cosine")
    sizes = work.kaldi(KALDI)
    train_and_score(work, SYSTEMS)

    plots = "--snr-plot=snr_histogram.png --posterior-plot=pair_posteriors.png"
    work.run(f"ivector-mplda-info --utt2snr=ark:data/test/utt2snr {plots} k3")
    for trials in work.lists:
        work.evaluate(trials, PLOTTED, "--det-plot=det.png --snr-plot=eer_by_snr.png")
    header, rows = measure([work], ["cosine", KALDI, *(system.name for system in SYSTEMS)])
    lda = ", ".join(f"{size} on `{trials}`" for trials, size in sizes.items())
    work.report("results.md", [table(header, rows.values()), f"Kaldi's best LDA size: {lda}."])


if __name__ == "__main__":
    main()

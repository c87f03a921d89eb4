"""Make the tables and figures of both papers from ready-made vectors. Needs Kaldi on PATH."""

from comparison import PAPER, Comparison, table

# The four pairs of the 2014 paper, and last the SNR gate's own boundaries.
THRESHOLDS = ("0,15", "0,25", "0,30", "5,25", "")
KALDI = "Kaldi PLDA"
PLOTTED = [KALDI, "K = 1", "hard 5,25", "K = 3 exact", "K = 3 top-1"]


def main() -> None:
    work = Comparison(__doc__)
    work.cosine("cosine")
    sizes = work.kaldi(KALDI)
    work.train("k1", f"{PAPER} --num-components=1")
    work.score("K = 1", "k1")
    systems = ["cosine", KALDI, "K = 1"]

    work.train("hard", f"{PAPER} --alignment=hard")
    for limits in THRESHOLDS:
        systems.append(f"hard {limits or 'by the gate'}")
        work.score(systems[-1], "hard", f"--snr-thresholds={limits}")
    for size in (2, 3, 4):
        work.train(f"k{size}", f"{PAPER} --num-components={size}")
        for top in (size, 2, 1)[size == 2 :]:
            systems.append(f"K = {size} " + ("exact" if top == size else f"top-{top}"))
            work.score(systems[-1], f"k{size}", f"--top-n={top}")
    work.train("vector", f"{PAPER} --alignment=vector")
    systems.append("K = 3 without SNR")
    work.score(systems[-1], "vector")

    plots = "--snr-plot=snr_histogram.png --posterior-plot=pair_posteriors.png"
    work.run(f"ivector-mplda-info --utt2snr=ark:data/test/utt2snr {plots} k3")
    header, rows = ["System"], [[system] for system in systems]
    for trials in work.lists:
        work.evaluate(trials, PLOTTED, "--det-plot=det.png --snr-plot=eer_by_snr.png")
        header += [f"`{trials}`: EER %", "minDCF", "seconds"]
        for row, (system, result) in zip(rows, work.evaluate(trials, systems).items(), strict=True):
            figures = result["eer_percent"], result["min_c_primary"], work.seconds[trials, system]
            row += map(format, figures, (".2f", ".3f", ".2f"))
    lda = ", ".join(f"{size} on `{trials}`" for trials, size in sizes.items())
    work.report("results.md", [table(header, rows), f"Kaldi's best LDA size: {lda}."])


if __name__ == "__main__":
    main()

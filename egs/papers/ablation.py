"""How much of the default system's gain over Kaldi comes from which part. Needs Kaldi on PATH."""

from statistics import mean

from comparison import COHORT, Comparison, Result, table

KALDI, DEFAULT, NORMALISED = "Kaldi PLDA", "default", "default + cohort"
INTERVALS = "--utt2spk=ark:../data/test/utt2spk"
LINEAR = "--power=1 --local-centring=0 --local-whitening=0 --crowding=0"


def main() -> None:
    work = Comparison.from_arguments(__doc__)
    work.kaldi(KALDI, with_cohort=f"{KALDI} + cohort")
    copies, enrolled = work.copies("utt2uniq", "train"), work.copies("enroll-utt2uniq", "enroll")
    work.train("default", copies)
    chosen = chosen_options(work, "default")
    recipes = {
        "plain K = 1": "--shrink=none --num-components=1",
        "plain K = 3": "--shrink=none",
        "shrunk K = 1": f"{chosen} {LINEAR} --num-components=1",
        "shrunk K = 3": f"{chosen} {LINEAR} --num-components=3",
        "default with K = 1": f"{chosen} --num-components=1",
    }
    for system, options in recipes.items():
        work.train("model", f"{copies} {options}")
        work.score(system, "model", enrolled)
    work.score(DEFAULT, "default", enrolled)
    work.score(NORMALISED, "default", f"{enrolled} {COHORT}")

    systems = [KALDI, f"{KALDI} + cohort", *recipes, DEFAULT, NORMALISED]
    steps = {
        "shrinkage": ("plain K = 3", "shrunk K = 3"),
        "non-linear steps": ("shrunk K = 3", DEFAULT),
        "mixture": ("default with K = 1", DEFAULT),
        "cohort": (DEFAULT, NORMALISED),
    }
    header, step_header = ["System"], ["Step"]
    rows, step_rows = [[name] for name in systems], [[name] for name in steps]
    gains, costs = [], []
    for trials in work.lists:
        work.evaluate(
            trials, [KALDI, DEFAULT], f"{INTERVALS} --det-plot=det.png --snr-plot=eer_by_snr.png"
        )
        results = work.evaluate(trials, systems, INTERVALS)
        kaldi = results[KALDI]
        header += [f"`{trials}`: EER %", "minus Kaldi's", "minDCF"]
        for row, result in zip(rows, results.values(), strict=True):
            change = "" if result is kaldi else difference(result, kaldi)
            row += [f"{result['eer_percent']:.2f}", change, f"{result['min_dcf']:.3f}"]
        for ours in (results[DEFAULT], results[NORMALISED]):
            gains.append(100 - 100 * ours["eer_percent"] / kaldi["eer_percent"])
            costs.append((ours["min_dcf"], kaldi["min_dcf"]))
        step_header.append(f"`{trials}`: change in EER")
        for row, pair in zip(step_rows, steps.values(), strict=True):
            before, after = work.evaluate(trials, pair, INTERVALS).values()
            row.append(difference(after, before))
    ours_cost, kaldi_cost = map(mean, zip(*costs, strict=True))
    summary = (
        f"The default's EER is below Kaldi's by {', '.join(f'{gain:.1f}%' for gain in gains)} "
        f"(each list without and with a cohort): {mean(gains):.1f}% on average. "
        f"Its mean minDCF is {ours_cost:.3f}, and Kaldi's {kaldi_cost:.3f}. It chose `{chosen}`."
    )
    work.report("ablation.md", [table(header, rows), table(step_header, step_rows), summary])


def chosen_options(work: Comparison, model: str) -> str:
    """The options that train this model again, without the search."""
    work.run(f"ivector-mplda-info {model} | grep '^trained with: ' > {model}.options")
    return (work.folder / f"{model}.options").read_text().removeprefix("trained with: ").strip()


def difference(result: Result, first: Result) -> str:
    low, high = result["differences"]["eer_percent"]["interval"]
    return f"{result['eer_percent'] - first['eer_percent']:+.2f} [{low:+.2f}, {high:+.2f}]"


if __name__ == "__main__":
    main()

"""Calibrate on half of the evaluation speakers and test on the other half, in each SNR band."""

from pathlib import Path

import numpy as np
from comparison import COHORT, Comparison, table

from kaldi_mplda.kaldi.score_files import LabelledTrials
from kaldi_mplda.kaldi.tables import read_floats, read_tokens
from kaldi_mplda.scores.calibration import Quality, fit_calibration
from kaldi_mplda.scores.comparison import compare_systems

N_SPLITS = 10
BANDS = (10, 20)
GOAL = 0.03


def main() -> None:
    work = Comparison.from_arguments(__doc__)
    work.train("default", work.copies("utt2uniq", "train"))
    rows = []
    for system, options in (("default", ""), ("default + cohort", COHORT)):
        work.score(system, "default", options)
        for name, gaps in losses(work.folder, system).items():
            cells = [f"{np.median(band):.3f} ({band.max():.3f})" for band in gaps.T]
            rows.append(
                [system, name, *cells, f"{(gaps.max(axis=1) <= GOAL).sum()} of {len(gaps)}"]
            )
    bands = [f"below {BANDS[0]} dB", f"{BANDS[0]} to {BANDS[1]} dB", f"from {BANDS[1]} dB"]
    header = ["Scores", "Calibration", *bands, f"All bands within {GOAL}"]
    work.report("calibration.md", ["Cllr minus minimum Cllr: median (worst).", table(header, rows)])


def losses(folder: Path, system: str) -> dict[str, np.ndarray]:
    """For each kind of calibration, Cllr minus its minimum, (2 N_SPLITS, bands)."""
    trials = LabelledTrials(str(folder / "trials/key"))
    scores, pairs, labels = (
        trials.read_scores(str(folder / "trials" / system)),
        trials.pairs,
        trials.is_target,
    )
    snr, owners = [], []
    for side, keys in (("enroll", trials.enroll_keys), ("test", trials.test_keys)):
        levels = read_floats(f"ark:{folder}/data/{side}/utt2snr")
        speakers = read_tokens(f"ark:{folder}/data/{side}/utt2spk")
        snr.append(np.array([levels[key] for key in keys]))
        owners.append(np.array([speakers[key] for key in keys]))
    everyone = np.union1d(*owners)
    kinds = {"ignoring SNR": (None, None), "by SNR": (Quality(snr[0]), Quality(snr[1]))}
    gaps: dict[str, list[list[float]]] = {name: [] for name in kinds}
    for seed in range(N_SPLITS):
        half = np.random.default_rng(seed).permutation(everyone)[: len(everyone) // 2]
        enrolled, tested = (np.isin(side, half)[pairs[:, i]] for i, side in enumerate(owners))
        halves = enrolled & tested, ~enrolled & ~tested
        for fit, test in (halves, halves[::-1]):
            for name, qualities in kinds.items():
                fitted = fit_calibration(scores[fit], labels[fit], pairs[fit], *qualities)
                llrs = fitted.prepare(*qualities).apply_pairs(scores[test], pairs[test])
                bands = compare_systems(
                    {name: llrs}, labels[test], pairs[test], test_snr=snr[1], snr_edges=BANDS
                ).bands
                metrics = [band.results[0].metrics for band in bands]
                gaps[name].append([each.cllr - each.min_cllr for each in metrics])
    return {name: np.array(values) for name, values in gaps.items()}


if __name__ == "__main__":
    main()

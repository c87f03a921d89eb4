"""The default system beside Kaldi and the cosine, and what each of its parts is worth.

Needs Kaldi on PATH.
"""

from argparse import Namespace

from dataset import COSINE, Dataset
from kaldi_plda import KaldiPlda
from report import Report, error_rates, main, parser

from kaldi_mplda.scores.comparison import compare_systems
from kaldi_mplda.scores.plots import plot_det, plot_eer_by_snr

KALDI, AS_NORM, DEFAULT = "Kaldi", "cosine with AS-norm", "default"
COHORT, GROUPED = "default with a cohort", "default with a cohort grouped by speaker"
NO_DURATIONS, NO_AUDIO = "default without durations", "default with no audio"
PLAIN, SHRUNK, RAW = "plain", "shrunk", "raw scores"
ONE_COMPONENT, SINGLE = "default's settings with one component", "`--num-components=1`"
LINEAR = {"power": 1, "local_centring": 0, "local_whitening": 0, "crowding": 0}
# Each is a system, and the one that it is compared with.
DIFFERENCES = {
    "default − Kaldi": (DEFAULT, KALDI),
    "default − cosine with AS-norm": (DEFAULT, AS_NORM),
    "adding a cohort": (COHORT, DEFAULT),
    "adding a grouped cohort": (GROUPED, DEFAULT),
    "adding durations": (DEFAULT, NO_DURATIONS),
    "adding SNRs and durations": (DEFAULT, NO_AUDIO),
    "shrinkage": (SHRUNK, PLAIN),
    "non-linear steps": (RAW, SHRUNK),
    "calibration": (DEFAULT, RAW),
    "mixture": (DEFAULT, ONE_COMPONENT),
}


def measure(data: Dataset, report: Report, _: Namespace) -> None:
    train, untimed, bare = data.train, data.without("utt2dur"), data.without("utt2dur", "utt2snr")
    kaldi, default = KaldiPlda(train, report.path(data.label, "kaldi")), train.fit()
    chosen = default.backend.settings.given()
    systems = {  # the data, the model and its scoring options
        "centred cosine": (data, COSINE, {"mean": train.mean}),
        AS_NORM: (data, COSINE, train.as_norm()),
        DEFAULT: (data, default, {}),
        COHORT: (data, default, train.as_cohort()),
        GROUPED: (data, default, train.as_cohort(by_speaker=True)),
        NO_DURATIONS: (untimed, untimed.train.fit(), {}),
        NO_AUDIO: (bare, bare.train.fit(alignment="vector"), {}),
        PLAIN: (data, train.fit(shrink="none"), {}),
        SHRUNK: (data, train.fit(**chosen | LINEAR | {"calibrated": False}), {}),
        RAW: (data, default, {"raw_scores": True}),
        ONE_COMPONENT: (data, train.fit(**chosen | {"n_components": 1, "gate": "plain"}), {}),
        SINGLE: (data, train.fit(n_components=1), {}),
    }
    for name, trials in data.lists.items():
        scores = {KALDI: kaldi.score(trials)}
        for system, (source, model, options) in systems.items():
            scores[system] = source.lists[name].score(model, **options)
        for system, values in scores.items():
            cell = error_rates(trials.metrics(values))
            report.put(f"`{name}`: EER % / minDCF", system, data.label, cell)

        for row, (system, base) in DIFFERENCES.items():
            before, after = compare_systems(
                {key: scores[key] for key in (base, system)},
                *(trials.is_target, trials.pairs),
                speakers=trials.speakers,
            ).overall.results
            change = after.metrics.eer_percent - before.metrics.eer_percent
            interval = after.differences["eer_percent"]
            cell = f"{change:+.2f} [{interval.low:+.2f}, {interval.high:+.2f}]"
            report.put(f"`{name}`: change in EER, with its 95% interval", row, data.label, cell)

        plotted = compare_systems(
            {system: scores[system] for system in (KALDI, AS_NORM, DEFAULT)},
            *(trials.is_target, trials.pairs),
            test_snr=data.test.utterances.snr,
            speakers=trials.speakers,
        )
        report.plot(plot_det(plotted), data.label, name, "det.png")
        report.plot(plot_eer_by_snr(plotted), data.label, name, "eer_by_snr.png")
    report.path(data.label, "default.txt").write_text(default.summary(), "utf-8")


if __name__ == "__main__":
    main(parser(__doc__), "ablation.md", measure)

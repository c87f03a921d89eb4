"""ivector-mplda-info"""

from types import SimpleNamespace
from typing import TYPE_CHECKING

from kaldi_mplda.cli.common import table_options
from kaldi_mplda.cli.program import Program
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import write_files

if TYPE_CHECKING:
    from kaldi_mplda.model.backend import Backend


def info(options: SimpleNamespace, model: str) -> None:
    from kaldi_mplda.formats.models import read_model
    from kaldi_mplda.model.summary import summary

    backend = read_model(model)
    plotting = options.snr_plot or options.posterior_plot
    if bool(plotting) != bool(options.utt2snr):
        raise InputError("--utt2snr and --snr-plot or --posterior-plot are given together")
    write_files([*(_plots(backend, options) if plotting else []), ("-", summary(backend).encode())])


def _plots(backend: "Backend", options: SimpleNamespace) -> list[tuple[str, bytes]]:
    import numpy as np

    from kaldi_mplda.kaldi.tables import read_floats, table_name
    from kaldi_mplda.scores import plots

    if not (trained := backend.trained("to draw")).uses_snr:
        raise InputError("this model has no use for SNR, so there are no SNR components to draw")
    snr, gate = np.array(list(read_floats(options.utt2snr).values())), trained.gate
    if not len(snr):
        raise InputError(f"{table_name(options.utt2snr)}: the table is empty")
    if trained.learned_gate:
        warn(
            "this model's gate goes by an effective SNR, which the vector and its duration also "
            "shape; the plots take the measured SNR for it"
        )
    figures = []
    if options.snr_plot:
        histogram = plots.plot_snr_histogram(snr, gate.weights, gate.means, gate.stds)
        figures.append((options.snr_plot, histogram))
    if options.posterior_plot:
        posteriors = np.exp(gate.log_posteriors(snr))
        figures.append((options.posterior_plot, plots.plot_pair_posteriors(posteriors)))
    return [(name, plots.render(plot, plots.image_format(name))) for name, plot in figures]


PROGRAM = Program(
    "ivector-mplda-info",
    """
Print what a model holds. Given a table of SNRs, also draw its histogram under the model's
components, and the sorted posteriors of pairs of components.
""",
    "<mplda>",
    "ivector-mplda-info --utt2snr=ark:test/utt2snr --snr-plot=snr.png mplda",
    (
        *table_options("", "snr"),
        Option("snr-plot", str, "Draw the SNR histogram in this .png, .pdf or .svg file"),
        Option("posterior-plot", str, "Draw the sorted pair posteriors in this file"),
    ),
    info,
)
main = PROGRAM.main

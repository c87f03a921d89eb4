"""ivector-mplda-adapt"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import BINARY, MEAN, MISSING_SNR, table_options
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import open_output


def run(options: SimpleNamespace, source: str, rspecifier: str, target: str) -> None:
    from kaldi_mplda import MixturePlda
    from kaldi_mplda.cli.inputs import model_tables, scoring_arguments
    from kaldi_mplda.kaldi.joins import join_tables, read_usable_vectors
    from kaldi_mplda.kaldi.model_file import model_bytes

    with open_output(target) as stream:
        model = MixturePlda.load(source)
        tables = model_tables(options, "", model.backend)
        scales = {name: value for name, value in vars(options).items() if name.endswith("_scale")}
        utterances = join_tables(read_usable_vectors(rspecifier), tables)
        adapted = model.adapted(utterances, **scales, **scoring_arguments(options, model.backend))
        stream.write(model_bytes(adapted.backend, options.binary))
    log.info("Adapted the model to %d vectors.", len(utterances))


PROGRAM = Program(
    "ivector-mplda-adapt",
    """
Adapt a model to unlabelled in-domain vectors, as ivector-adapt-plda does: variance that the model
does not expect is added to its covariances, and its means move to the data's. With --mean, the
adapted model also keeps that centre.
""",
    "<mplda-in> <ivector-rspecifier> <mplda-out>",
    "ivector-mplda-adapt --utt2snr=ark:test/utt2snr mplda ark:test/ivector.ark mplda.adapted",
    (
        Option(
            "within-covar-scale", 0.3, "Share of the excess variance within speakers", minimum=0
        ),
        Option("between-covar-scale", 0.7, "Share of the excess between speakers", minimum=0),
        Option("mean-diff-scale", 1.0, "How much the mean's shift adds to the variance", minimum=0),
        *(BINARY, MEAN, MISSING_SNR, *table_options("", "snr", "posteriors")),
    ),
    run,
)
main = PROGRAM.main

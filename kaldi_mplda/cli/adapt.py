"""ivector-mplda-adapt"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import BINARY, MEAN, MISSING_SNR, POSTERIORS, UTT2SNR
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import open_output


def run(options: SimpleNamespace, source: str, rspecifier: str, target: str) -> None:
    from kaldi_mplda.cli.inputs import SideTables, read_mean
    from kaldi_mplda.kaldi.model_file import model_bytes, read_model
    from kaldi_mplda.kaldi.vectors import read_vectors
    from kaldi_mplda.model.adaptation import Scales, adapt
    from kaldi_mplda.model.checks import check_utterances

    with open_output(target) as stream:
        system = read_model(source)
        tables = SideTables.named_by(options, "", system)
        if (mean := read_mean(options, system)) is not None:
            system = system.centred_on(mean)
        vectors = read_vectors(rspecifier)
        utterances = tables.read(vectors).require_snr()
        check_utterances(system, utterances, vectors.name, options.missing_snr)
        scales = Scales(
            options.within_covar_scale, options.between_covar_scale, options.mean_diff_scale
        )
        stream.write(model_bytes(adapt(system, utterances, scales), options.binary))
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
        *(BINARY, MEAN, MISSING_SNR, POSTERIORS, UTT2SNR),
    ),
    run,
)
main = PROGRAM.main

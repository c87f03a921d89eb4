"""ivector-mplda-adapt"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import BINARY, MEAN, MISSING_SNR, TABLES, table_options
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import open_output


def run(options: SimpleNamespace, source: str, rspecifier: str, target: str) -> None:
    from kaldi_mplda import MixturePlda
    from kaldi_mplda.cli.inputs import model_tables, scoring_arguments
    from kaldi_mplda.formats.joins import Grouping, join_tables, read_usable_vectors
    from kaldi_mplda.formats.model_file import model_bytes

    with open_output(target) as stream:
        model = MixturePlda.load(source)
        tables = model_tables(options, "", model.backend)
        scales = {name: value for name, value in vars(options).items() if name.endswith("_scale")}
        vectors = read_usable_vectors(rspecifier)
        grouping = Grouping.read(options.spk2utt, vectors) if options.spk2utt else None
        rows, speakers = grouping.in_table_order() if grouping else (None, None)
        utterances = join_tables(vectors, tables, rows, grouping)
        arguments = scoring_arguments(options, model.backend)
        adapted = model.adapted(utterances, speakers=speakers, **scales, **arguments)
        stream.write(model_bytes(adapted.backend, options.binary))
    log.info("Adapted the model to %d vectors.", len(utterances))


PROGRAM = Program(
    "ivector-mplda-adapt",
    """
Move a model to the domain of some vectors, which need no speaker labels. It finds their speakers,
centres on them and learns from them, as far as the data allow. Noisy copies with --utt2uniq help
most. A <Plda>, or any of the three scales, selects the update of ivector-adapt-plda instead.
""",
    "<mplda-in> <ivector-rspecifier> <mplda-out>",
    "ivector-mplda-adapt --utt2snr=ark:test/utt2snr mplda ark:test/ivector.ark mplda.adapted",
    (
        Option("spk2utt", str, "Rspecifier of the vectors' speakers, if they are known"),
        *(
            Option(f"{name}-scale", float, f"Kaldi's update: {text}", minimum=0, advanced=True)
            for name, text in {
                "within-covar": "share of the excess variance within speakers; unset, 0.3",
                "between-covar": "share of the excess between speakers; unset, 0.7",
                "mean-diff": "how much the mean's shift adds to the variance; unset, 1",
            }.items()
        ),
        *(BINARY, MEAN, MISSING_SNR, *table_options("", *TABLES)),
    ),
    run,
)
main = PROGRAM.main

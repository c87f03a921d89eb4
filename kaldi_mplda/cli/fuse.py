"""ivector-mplda-fuse"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import QUALITY_OPTIONS
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.options import SCORE_COLUMNS
from kaldi_mplda.kaldi.streams import display_name, open_output


def fuse(options: SimpleNamespace, source: str, first: str, *files: str) -> None:
    from kaldi_mplda import load_fusion
    from kaldi_mplda.cli.qualities import needed_columns, read_qualities
    from kaldi_mplda.kaldi.score_files import ScoredTrials

    with open_output(files[-1]) as stream:
        fusion = load_fusion(source)
        if len(files) != len(fusion.weights):
            raise InputError(
                f"{source}: it fuses {len(fusion.weights)} score files, not {len(files)}"
            )
        columns = needed_columns(options, fusion.calibration, source)
        listed = ScoredTrials(first, columns=options.score_columns)
        others = [listed.read_scores(name, columns=options.score_columns) for name in files[:-1]]
        enroll, test = read_qualities(options, listed, columns)
        names = [display_name(name) for name in (first, *files[:-1])]
        fused = fusion.apply([listed.scores, *others], listed.pairs, enroll, test, names=names)
        listed.write_scores(stream, fused)
    log.info("Fused %d systems on %d trials.", len(files), len(listed.pairs))


PROGRAM = Program(
    "ivector-mplda-fuse",
    """
Apply what ivector-mplda-train-fusion learnt, to score files in the same order as then. Writes
'enrol test score' for each trial of the first; the others are joined to it by key. A file whose
scores plainly differ from those of training is refused.
""",
    "<fusion> <scores-rxfilename> [<scores-rxfilename> ...] <scores-wxfilename>",
    "ivector-mplda-fuse --test-utt2snr=ark:test/utt2snr fusion scores llrs",
    (*QUALITY_OPTIONS, SCORE_COLUMNS),
    fuse,
)
main = PROGRAM.main

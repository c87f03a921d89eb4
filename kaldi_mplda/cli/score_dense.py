"""ivector-mplda-score-dense"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import RECORDING_OPTIONS
from kaldi_mplda.cli.program import Program, log


def score_dense(
    options: SimpleNamespace, model: str, reco2utt: str, rspecifier: str, wspecifier: str
) -> None:
    from kaldi_mplda.cli.inputs import Recordings
    from kaldi_mplda.formats.joins import Grouping, read_usable_vectors
    from kaldi_mplda.formats.models import read_model
    from kaldi_mplda.kaldi.writers import open_table

    with open_table(wspecifier) as table:
        backend, vectors = read_model(model), read_usable_vectors(rspecifier)
        # The rows of a matrix are known by their place alone, so none may be skipped.
        grouping = Grouping.read(reco2utt, vectors, complete=True)
        recordings = Recordings(options, backend, vectors, grouping)
        for name, matrix in recordings.score_matrices():
            table.write_array(name, matrix)
            del matrix  # This frees its memory before the next one is made.
    log.info("Processed %d recordings, 0 had errors.", len(grouping.names))


PROGRAM = Program(
    "ivector-mplda-score-dense",
    """
Score every pair of segments in each recording, for diarization. Writes one matrix a recording,
with rows in the order of reco2utt, as agglomerative-cluster expects.
""",
    "<mplda> <reco2utt-rspecifier> <ivector-rspecifier> <scores-wspecifier>",
    "ivector-mplda-score-dense --utt2snr=ark:test/utt2snr mplda ark:test/spk2utt "
    "ark:test/ivector.ark ark:scores.ark",
    RECORDING_OPTIONS,
    score_dense,
)
main = PROGRAM.main

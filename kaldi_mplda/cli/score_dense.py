"""ivector-mplda-score-dense"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import MEAN, setting_options, table_options
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import naming
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.parallel import parallel_imap
from kaldi_mplda.progress import progress
from kaldi_mplda.settings import SCORING, ScoringSettings


def score_dense(
    options: SimpleNamespace, model: str, reco2utt: str, rspecifier: str, wspecifier: str
) -> None:
    from kaldi_mplda.arrays import Floats
    from kaldi_mplda.cli.inputs import model_tables, scoring_arguments
    from kaldi_mplda.inference.scorer import Scorer
    from kaldi_mplda.kaldi.joins import Grouping, join_tables, read_usable_vectors
    from kaldi_mplda.kaldi.model_file import read_model
    from kaldi_mplda.kaldi.writers import open_table
    from kaldi_mplda.utterances import Speakers

    with open_table(wspecifier) as table:
        backend = read_model(model)
        tables = model_tables(options, "", backend)
        scorer = Scorer(backend, ScoringSettings(**scoring_arguments(options, backend)))
        vectors = read_usable_vectors(rspecifier)
        # The rows of a matrix are known by their place alone, so none may be skipped.
        grouping = Grouping(reco2utt, vectors, complete=True)
        segments = scorer.check(join_tables(vectors, tables, grouping.rows), "segments")

        def one(recording: tuple[str, Speakers]) -> Floats:
            with naming(f"{grouping.name}: key {recording[0]!r}"):
                return scorer.recording(recording[1].utterances, options.target_energy)

        recordings = zip(grouping.names, Speakers(segments, grouping.sizes).split(1), strict=True)
        matrices = progress(parallel_imap(one, recordings), "Recordings", len(grouping.names))
        for name, matrix in zip(grouping.names, matrices, strict=True):
            table.write_array(name, matrix)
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
    (
        Option(
            "target-energy",
            0.5,
            "Share of a recording's variance that its PCA keeps; 1 skips the PCA",
            minimum=0,
            maximum=1,
        ),
        MEAN,
        *table_options("", "snr", "posteriors"),
        *setting_options(
            SCORING, "top_n", "missing_snr", "normalize_length", "simple_length_normalization"
        ),
    ),
    score_dense,
)
main = PROGRAM.main

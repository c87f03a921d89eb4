"""ivector-mplda-train"""

from dataclasses import replace
from types import SimpleNamespace

from kaldi_mplda.cli.common import BINARY, MISSING_SNR, POSTERIORS, THRESHOLDS, UTT2SNR, thresholds
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import open_output
from kaldi_mplda.recipe import CHOICES, COUNTS, Recipe, bounds, flag

_HELP = {
    "preset": "default, or paper for the papers' chain and sizes; other options override it",
    "shrink": "auto (chosen on held-out speakers; the default) or none (plain EM)",
    "alignment": "What weighs the components: snr (the default), hard, vector or posteriors",
    "pooling": "How enrolment utterances combine: posterior (the default) or average (paper)",
    "n_components": "K; unset, it is 3, or 1 if held-out speakers prefer that",
    "n_factors": "M; unset, it is the dimension, or 150 for the paper preset",
    "lda_dim": "LDA and WCCN to this dimension; unset or 0, none, or 200 for the paper preset",
    "n_iterations": "EM iterations; unset, 10, or 3 if held-out speakers prefer tying",
    "power": "Raise each raw value to this power, keeping its sign",
    "mean_shrink": "Share of their sampling error by which means move toward zero",
    "noise_whitening": "Weight of the covariance among noisy copies in the whitening",
    "local_centring": "Share of the nearby cluster's centre to subtract",
    "local_whitening": "How far to even out covariances that differ by kind of speaker",
    "crowding": "How much a vector that resembles many training speakers is lengthened",
    "crowding_own": "Weight of a vector's own term in its crowding",
    "noise_boost": "Multiple of the covariance among noisy copies to add to the residuals",
    "speaker_gain": "Factor on the speaker covariances",
    "whitening_shrink": "From full whitening (0) to none (1)",
    "residual_shrink": "Share by which the residual covariances move toward isotropy",
    "speaker_shrink": "Share by which the speaker covariances move toward isotropy",
    "tie_loadings": "Share by which each component's loadings move toward the pooled ones",
    "tie_residuals": "Share by which each component's residual moves toward the pooled one",
}


def run(options: SimpleNamespace, spk2utt: str, rspecifier: str, target: str) -> None:
    import numpy as np

    from kaldi_mplda.cli.inputs import SideTables
    from kaldi_mplda.kaldi.joins import Grouping
    from kaldi_mplda.kaldi.model_file import model_bytes
    from kaldi_mplda.kaldi.vectors import read_vectors
    from kaldi_mplda.model.training import needs_snr, train

    recipe = _recipe(options)
    with_snr = needs_snr(recipe) and not options.posteriors
    if with_snr and not options.utt2snr:
        raise InputError(
            "--utt2snr=ark:FILE is required (compute-snr writes it). "
            "To train without SNRs, choose --alignment=vector, --posteriors or --num-components=1"
        )
    utt2snr = options.utt2snr if with_snr else None
    tables = SideTables(
        "", options.missing_snr, utt2snr, options.posteriors, utt2uniq=options.utt2uniq
    )
    with open_output(target) as stream:
        vectors = read_vectors(rspecifier)
        grouping = Grouping(spk2utt, vectors)
        grouping.check_disjoint()
        # Training takes the vectors in the archive's order, so that it need not copy them.
        order = np.argsort(grouping.rows)
        utterances = tables.read(vectors, grouping.rows[order]).require_snr()
        speakers = np.repeat(np.arange(len(grouping.sizes)), grouping.sizes)[order]
        with naming(f"{grouping.name} and {vectors.name}"):
            system = train(utterances, speakers, recipe, options.missing_snr)
        stream.write(model_bytes(system, options.binary))
    log.info(
        "Trained %d components of dimension %d with %d factors on %d speakers and %d vectors.",
        *(*system.mixture.loadings.shape, len(grouping.sizes), len(utterances)),
    )


def _recipe(options: SimpleNamespace) -> Recipe:
    recipe = Recipe(**{name: getattr(options, flag(name).replace("-", "_")) for name in _HELP})
    limits = thresholds(options.snr_thresholds)
    return recipe if limits is None else replace(recipe, snr_thresholds=tuple(limits))


def _option(name: str) -> Option:
    if name in CHOICES:
        return Option(flag(name), str, _HELP[name], choices=CHOICES[name])
    low, high = bounds(name)
    kind = int if name in COUNTS else float
    return Option(flag(name), kind, _HELP[name], minimum=low, maximum=high)


PROGRAM = Program(
    "ivector-mplda-train",
    """
Train an SNR-dependent mixture of PLDA. Give it raw vectors of clean speech and of noisy copies:
the model holds its own preprocessing. Settings that are left unset are chosen on held-out
training speakers, and logged.
""",
    "<spk2utt-rspecifier> <ivector-rspecifier> <mplda-out>",
    "ivector-mplda-train --utt2snr=ark:train/utt2snr ark:train/spk2utt ark:train/ivector.ark mplda",
    (
        *map(_option, _HELP),
        Option("utt2uniq", str, "Rspecifier of the original of each noisy copy"),
        *(BINARY, MISSING_SNR, POSTERIORS, THRESHOLDS, UTT2SNR),
    ),
    run,
)
main = PROGRAM.main

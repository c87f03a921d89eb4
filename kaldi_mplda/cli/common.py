"""Options that several commands share."""

from kaldi_mplda.errors import naming
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.text import number_list

BINARY = Option("binary", True, "Write the output in binary")
MISSING_SNR = Option(
    "missing-snr",
    "fail",
    "An utterance with no SNR: fail, or prior (its vector alone picks its component)",
    choices=("fail", "prior"),
)
MEAN = Option("mean", str, "Centre on the vector in this file in place of the stored mean")
UTT2SNR = Option("utt2snr", str, "Rspecifier of each utterance's SNR in dB, from compute-snr")
POSTERIORS = Option("posteriors", str, "Rspecifier of K weights an utterance, in place of SNR")
THRESHOLDS = Option("snr-thresholds", str, "For the hard decision: K-1 limits in dB, such as 12,25")
TOP_N = Option(
    "top-n", int, "Components kept per utterance; 1 is fastest, unset is exact", minimum=1
)
KALDI_NORMALISATION = (
    Option("normalize-length", True, "For Kaldi's <Plda> only: as in ivector-plda-scoring"),
    Option("simple-length-normalization", False, "For Kaldi's <Plda> only: scale to sqrt(dim)"),
)

SCORING = (
    Option("enroll-utt2snr", str, "Rspecifier of the SNR of each enrolment vector"),
    Option("test-utt2snr", str, "Rspecifier of the SNR of each test vector"),
    Option("enroll-posteriors", str, "Rspecifier of enrolment weights, if trained on posteriors"),
    Option("test-posteriors", str, "Rspecifier of test weights, if trained on posteriors"),
    Option("enroll-utt2dur", str, "Rspecifier of enrolment durations, for calibration"),
    Option("test-utt2dur", str, "Rspecifier of test durations, for calibration"),
    Option("enroll-spk2utt", str, "Rspecifier of the utterances of the speakers that trials name"),
    Option("enroll-utt2uniq", str, "Rspecifier of the original of each noisy enrolment copy"),
    Option("num-utts", str, "Rspecifier of how many vectors each enrolment vector is the mean of"),
    Option(
        "missing-trials",
        "fail",
        "A trial whose key has no vector: fail, or skip",
        choices=("fail", "skip"),
    ),
    Option("cohort", str, "Rspecifier of vectors for adaptive score normalisation"),
    Option("cohort-utt2snr", str, "Rspecifier of the SNR of each cohort vector"),
    Option("cohort-posteriors", str, "Rspecifier of cohort weights, if trained on posteriors"),
    Option("cohort-top", 100, "Highest cohort scores that normalise each side", minimum=2),
    Option("cohort-size", 5000, "A larger cohort is sampled down to this", minimum=2),
    Option(
        "cohort-weight",
        float,
        "How far to normalise; unset, 1, or 0.5 if the model has a crowding scale",
        minimum=0,
        maximum=1,
    ),
    MEAN,
    MISSING_SNR,
    THRESHOLDS,
    TOP_N,
    *KALDI_NORMALISATION,
)


def thresholds(text: str | None) -> list[float] | None:
    with naming("--snr-thresholds"):
        return None if text is None else number_list(text)

"""A threshold from strangers keeps its false-alarm rate on new strangers."""

import numpy as np
import pytest
from scipy.stats import binom

from kaldi_mplda import InputError, MixturePlda
from kaldi_mplda.scores.intervals import is_within_rate
from tests.corpus import read_real

COSINE = MixturePlda.cosine()


def calls_of(rng, sizes):
    """Simulated calls, of which one caller's are much alike, and their callers."""
    callers = np.repeat(np.arange(len(sizes)), sizes)
    voices = rng.normal(size=(len(sizes), 32))
    return voices[callers] + 0.5 * rng.normal(size=(len(callers), 32)), callers


def best_scores(gallery, calls):
    return gallery.score(calls).max(axis=0)


@pytest.mark.parametrize(("n", "rate"), [(229, 0.01), (230, 0.01), (1000, 0.01), (77, 0.3)])
def test_the_allowed_false_alarms_are_those_of_the_binomial(n, rate):
    counts = np.arange(n + 1)
    assert np.array_equal(
        is_within_rate(counts, n, rate, 0.9, 1), binom.cdf(counts, n, rate) <= 0.1
    )


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [[1] * 400, [10] * 150, [400] + [1] * 1000],
    ids=["one each", "ten each", "one dominant"],
)
def test_the_rate_holds_nine_times_in_ten_and_is_not_wasted(sizes, labelled):
    rng, rates = np.random.default_rng(0), []
    gallery = COSINE.enroll(calls_of(rng, [1] * 50)[0])
    fresh = best_scores(gallery, calls_of(rng, [1] * 50_000)[0])
    for _ in range(100):
        calls, callers = calls_of(rng, sizes)
        try:
            threshold = gallery.threshold(
                calls, false_alarm_rate=0.05, speakers=callers if labelled else None
            )
        except InputError:  # A dominant voice that comes near the threshold leaves it in doubt.
            continue
        rates.append((fresh >= threshold).mean())
    assert len(rates) >= (50 if max(sizes) > 100 else 100)
    assert np.mean(np.array(rates) <= 0.05) >= 0.87
    assert np.median(rates) > 0.01


def test_it_holds_for_real_strangers_who_call_several_times(shared):
    data, speakers = read_real(shared / "real/commonvoice/a", "campplus")
    others, _ = read_real(shared / "real/commonvoice/b", "campplus")
    rng, numbers, held = np.random.default_rng(0), np.unique(speakers, return_inverse=True)[1], []
    centre = np.vstack([data.vectors, others.vectors]).mean(axis=0)
    for _ in range(40):
        enrolled = np.isin(numbers, rng.choice(numbers.max(), 20, replace=False))
        gallery = COSINE.enroll(data.take(enrolled), enroll_speakers=numbers[enrolled], mean=centre)
        threshold = gallery.threshold(data.take(~enrolled), false_alarm_rate=0.05)
        held.append((best_scores(gallery, others) >= threshold).mean() <= 0.05)
    assert np.mean(held) >= 0.85


def test_too_few_calls_are_refused_with_the_number_that_is_needed():
    rng = np.random.default_rng(0)
    gallery, (calls, _) = COSINE.enroll(calls_of(rng, [1] * 50)[0]), calls_of(rng, [1] * 230)
    with pytest.raises(InputError, match=r"229 calls are too few .* 230 are needed$"):
        gallery.threshold(calls[1:])
    threshold = gallery.threshold(calls)
    assert threshold == pytest.approx(best_scores(gallery, calls).max())
    assert not any(gallery.identify(calls, threshold=threshold))
    with pytest.raises(InputError, match="callers recur"):
        gallery.threshold(calls_of(rng, [50] * 10)[0])
    for call, cause in [
        (lambda: gallery.threshold(calls, false_alarm_rate=1), "between 0 and 1"),
        (lambda: gallery.threshold(calls, confidence=90), "between 0 and 1"),
        (lambda: COSINE.enroll().threshold(calls), "empty"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()

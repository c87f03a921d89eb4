"""Find the speakers of the test vectors, with no count given."""

from argparse import Namespace
from dataclasses import replace
from functools import partial

import numpy as np
from dataset import COSINE, Dataset, Words
from report import Report, main, parser

from kaldi_mplda.arrays import Ints


def measure(data: Dataset, report: Report, arguments: Namespace) -> None:
    model, test = data.train.fit(), data.test
    unmarked = replace(test.utterances, originals=None)
    one_each = test.utterances.take(np.unique(test.speakers, return_index=True)[1])
    for system, mplda, mean in [
        ("centred cosine", COSINE, data.train.mean),
        ("default", model, None),
    ]:
        cluster = partial(mplda.cluster, mean=mean)
        for row, utterances in {
            system: test.utterances,
            f"{system}, copies not marked": unmarked,
        }.items():
            found = cluster(utterances)
            cell = f"{pairwise_f1(found, test.speakers):.3f} ({found.max() + 1})"
            report.put("Clustering: pairwise F1 (speakers found)", row, data.label, cell)
        cell = f"{cluster(one_each).max() + 1} ({len(one_each)})"
        report.put("One vector of each speaker: speakers found (true)", system, data.label, cell)


def pairwise_f1(found: Ints, true: Words) -> float:
    """Over all pairs of utterances, of being given the same speaker."""
    columns = np.unique(true, return_inverse=True)[1]
    table = np.zeros((found.max() + 1, columns.max() + 1))
    np.add.at(table, (found, columns), 1)
    both, ours, theirs = ((n * (n - 1)).sum() for n in (table, table.sum(1), table.sum(0)))
    return float(2 * both / (ours + theirs))


if __name__ == "__main__":
    main(parser(__doc__), "clustering.md", measure)

"""Write simulated train, enroll and test folders, and a trial list, into the given folder."""

import sys
from pathlib import Path

from kaldi_mplda.simulation import Simulator


def main(folder: Path) -> None:
    simulator = Simulator(dimension=50, contrast=3)
    simulator.sample([20] * 1000).write(folder / "train")
    people = simulator.sample([4] * 200)
    enroll, test = people.take(slice(0, None, 2)), people.take(slice(1, None, 2))
    enroll_keys, test_keys = enroll.write(folder / "enroll"), test.write(folder / "test")
    with open(folder / "trials", "w") as trials:
        for model, claimed in zip(enroll_keys, enroll.speakers, strict=True):
            for utterance, speaker in zip(test_keys, test.speakers, strict=True):
                print(
                    model, utterance, "target" if claimed == speaker else "nontarget", file=trials
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

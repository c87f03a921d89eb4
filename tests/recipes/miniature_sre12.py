"""A miniature corpus in the layout of SRE12, made of read speech.

Readers of train-small and of eval-small's first half are targets; the others are never enrolled.
A target's 12 clips become, in order: 4 call sides, 3 microphone sides, a 10-second side, a summed
call, and tests for conditions 3, 4 and 5. A call's two channels hold two different readers.
"""

import numpy as np
import soundfile
from scipy.signal import resample_poly

from kaldi_mplda.audio import add_noise

TABLES = "sre12/docs/NIST_SRE12_target_speaker_tables_v2.1"
KEY = "sre12/docs/trialkeys/NIST_SRE12_core_trial_key.v1.csv"
FILE_MAP = f"{TABLES}/NIST_SRE12_target_speaker_2_files_map.v2.1.txt"
SPEAKER_TABLE = f"{TABLES}/NIST_SRE12_target_speaker_speakertable.v2.csv"
LATE_FILE_MAP = f"{TABLES}/NIST_SRE12_evaluation_release_target_speaker_2_files_map.v3.txt"
LATE_SPEAKER_TABLE = f"{TABLES}/NIST_SRE12_evaluation_release_target_speaker_speakertable.v3.csv"
ONLY_SHORT = "100019"  # this target has nothing but a 10-second side and a summed call

FOLDERS = [  # corpus, folder, channels
    ("06", "train/data", 2),
    ("08", "train/data/short2", 2),
    ("08", "test/data/short3", 2),
    ("10", "data/phonecall/tel", 2),
    ("08", "train/data/short2", 1),
    ("10", "data/interview/3min", 1),
    ("10", "data/phonecall/mic", 1),
    ("10", "data/10sec/0", 2),
    ("08", "train/data/summed", 1),
    ("12", "data/mic_int/iaaaaa-izzzzz", 1),
    ("12", "data/tel_phn/taaaaa-tzzzzz", 2),
    ("12", "data/tel_phn/taaaaa-tzzzzz", 2),
]
TESTS = {9: 3, 10: 4, 11: 5}  # clip: common condition


def read_readers(audio):
    """Each reader's gender and clips, under a six-digit id."""
    readers = {}
    for line in (audio / "LibriSpeech/SPEAKERS.TXT").read_text().splitlines()[1:]:
        number, gender, subset, *_ = map(str.strip, line.split("|"))
        clips = sorted((audio / "LibriSpeech" / subset / number).glob("*/*.flac"))
        readers[str(100000 + int(number))] = gender, subset, clips
    return readers


def build_sre12(root, audio):
    readers = read_readers(audio)
    ids = list(readers)
    unknown = [reader for reader in ids if readers[reader][1] == "eval-small"][12:]
    targets = [reader for reader in ids if reader not in unknown]
    noise = soundfile.read(audio / "noise/coffee-shop.flac", dtype="float32")[0]

    def speech(reader, clip):
        samples = soundfile.read(readers[reader][2][clip], dtype="float32")[0]
        samples = np.pad(samples, (0, 40000))[:40000]
        snr = {3: 12, 4: 8, 5: 20}.get(TESTS.get(clip))
        return add_noise(samples, noise, 8000, snr, 0).samples if snr else samples

    listed = {reader: [] for reader in ids}
    for clip, (corpus, folder, channels) in enumerate(FOLDERS):
        for first in range(0, len(ids), channels):
            group = [ids[(first + side) % len(ids)] for side in range(channels)]
            name = f"x{clip:02d}{first:03d}{'_sre12' * (corpus == '12')}.sph"
            # The discs have folders of their own above NIST's, and some names in capitals.
            path = root / f"sre{corpus}/disc1" / folder / (name.upper() if corpus == "06" else name)
            path.parent.mkdir(parents=True, exist_ok=True)
            samples = np.column_stack([speech(reader, clip) for reader in group])
            if "mic" in folder or "interview" in folder:
                samples = resample_poly(samples, 2, 1).clip(-1, 1)
                soundfile.write(path, samples, 16000, "PCM_16", format="NIST")
            else:
                soundfile.write(path, samples, 8000, "ULAW", format="NIST")
            for reader, side in zip(ids[first : first + channels], "ab", strict=False):
                listed[reader].append((f".../r141_2_1/sp{corpus}-01/{folder}/{name}", side))

    def write(name, lines):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes("".join(f"{line}\r\n" for line in [*lines, ""]).encode())

    def files(reader):
        return ",".join(map(":".join, listed[reader][7 if reader == ONLY_SHORT else 0 : 9]))

    for file_map, table, some in (
        (FILE_MAP, SPEAKER_TABLE, targets[:-3]),
        (LATE_FILE_MAP, LATE_SPEAKER_TABLE, targets[-3:]),
    ):
        write(file_map, (f"{reader} {files(reader)}" for reader in some))
        rows = (f'{reader},{readers[reader][0]},,,,"English, US"' for reader in some)
        write(table, ["\ufeffid,gender,c3,c4,c5,language", *rows])

    key = ["model,segment,side,label,c5,cc1,cc2,cc3,cc4,cc5"]
    for clip, condition in TESTS.items():
        flags = ",".join("Y" if number == condition else "N" for number in range(1, 6))
        for model in targets:
            for reader in ids:
                if readers[reader][0] == readers[model][0]:
                    kind = "unknown" if reader in unknown else "known"
                    label = "Known_Target" if reader == model else f"{kind}_nontarget"
                    key.append(",".join([model, *listed[reader][clip], label, "", flags]))
    write(KEY, key)

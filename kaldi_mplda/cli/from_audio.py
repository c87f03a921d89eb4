"""ivector-mplda-from-audio"""

import os
from types import SimpleNamespace

from kaldi_mplda.cli.compute_embeddings import CONVENTION
from kaldi_mplda.cli.compute_snr import CHANNEL
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import write_files


def run(options: SimpleNamespace, network: str, audio: str, output: str) -> None:
    from kaldi_mplda import MixturePlda
    from kaldi_mplda.extraction.extractor import Extractor
    from kaldi_mplda.extraction.from_audio import from_audio
    from kaldi_mplda.extraction.output_folder import MODEL

    extractor, target = Extractor(network, options.convention), os.path.join(output, MODEL)
    model = MixturePlda.load(options.model) if options.model else None
    if model and os.path.realpath(options.model) == os.path.realpath(target):
        raise InputError(f"the result would replace --model, {options.model}; name another folder")
    given = {name: getattr(options, name) for name in ("noise", "unlabelled", "channel")}
    _, report = from_audio(extractor, audio, output, model=model, **given)
    write_files({"-": report.encode()})
    log.info("Wrote the model %s.", target)


PROGRAM = Program(
    "ivector-mplda-from-audio",
    """
Train a model from a folder of audio and your own ONNX speaker network. It makes noisy copies and
extracts. With a subfolder for each speaker, it prints error rates on held-out speakers beside the
cosine's; with a flat folder, it learns with no labels. The model is <output-folder>/mplda, beside
Kaldi's tables. Run it again to resume. It needs the extra 'extract'.
""",
    "<extractor.onnx> <audio-folder> <output-folder>",
    "ivector-mplda-from-audio --noise=noises extractor.onnx speakers system",
    (
        Option("noise", str, "Folder of noise recordings; unset, babble of the other speakers"),
        Option("model", str, "A model to adapt, in place of training one"),
        Option("unlabelled", False, "The subfolders are not speakers, so learn with no labels"),
        CHANNEL,
        CONVENTION,
    ),
    run,
)
main = PROGRAM.main

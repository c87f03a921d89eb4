# shellcheck shell=bash
# Where the programs are. Activate kaldi_mplda's Python environment before you start, or here.
# conda's Kaldi only has to be on PATH. For a source build, name its folder:
# export KALDI_ROOT=/path/to/kaldi

. "$(dirname -- "${BASH_SOURCE[0]}")/../../utils/internal/path.sh"

# shellcheck shell=bash
# Put our steps on PATH and, if KALDI_ROOT is set, a source build's programs and job runners.

PATH=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd):$PATH
if [[ -n ${KALDI_ROOT-} ]]; then
  for kaldi_folder in src/{bin,featbin,gmmbin,ivectorbin} tools/sph2pipe{,_v2.5} \
    egs/wsj/s5/utils/parallel; do
    PATH=$KALDI_ROOT/$kaldi_folder:$PATH
  done
  unset kaldi_folder
fi
export PATH LC_ALL=C

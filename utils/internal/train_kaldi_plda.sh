#!/usr/bin/env bash
# Kaldi's usual back end: centring, LDA, length normalisation and PLDA.
#   train_kaldi_plda.sh <most LDA dimensions> <data-dir> <vector-rspecifier> <model-dir>
# It writes mean.vec, lda.mat and model.
set -euo pipefail
lda_dim=$1 data=$2 vectors=$3 dir=$4

mkdir -p "$dir"
ivector-mean --binary=false "$vectors" "$dir/mean.vec"
# LDA finds no more directions than the vectors have, and fewer than there are speakers.
size=$(($(wc -w <"$dir/mean.vec") - 2))
speakers=$(wc -l <"$data/spk2utt")
dim=$((lda_dim < size ? lda_dim : size))
dim=$((dim < speakers ? dim : speakers - 1))
ivector-subtract-global-mean "$dir/mean.vec" "$vectors" "ark:$dir/centred.ark"
ivector-compute-lda --dim="$dim" "ark:$dir/centred.ark" "ark:$data/utt2spk" "$dir/lda.mat"
ivector-transform "$dir/lda.mat" "ark:$dir/centred.ark" ark:- |
  ivector-normalize-length ark:- "ark:$dir/train.ark"
ivector-compute-plda "ark:$data/spk2utt" "ark:$dir/train.ark" "$dir/model"
rm "$dir/centred.ark" "$dir/train.ark"

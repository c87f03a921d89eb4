# shellcheck shell=bash source-path=SCRIPTDIR
# The back ends that the recipes compare. In the functions, DATA holds the folders train, enroll
# and test, and DIR gets the models and scores.

# shellcheck source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

all_systems='kaldi plda hard soft fast default'
# shellcheck disable=SC2034  # the recipes' options
systems=$all_systems
lda_dim=200 num_components=3 snr_thresholds=''

# The model that a system scores with.
model_of() { if [[ $1 == fast ]]; then echo soft; else echo "$1"; fi; }

# Kaldi's usual chain: centring, LDA, length normalisation and PLDA.
train_kaldi() {
  local vectors=scp:$data/train/ivector.scp size speakers dim
  ivector-mean --binary=false "$vectors" "$dir/mean.vec"
  # LDA finds no more directions than the vectors have, and fewer than there are speakers.
  size=$(($(wc -w <"$dir/mean.vec") - 2))
  speakers=$(wc -l <"$data/train/spk2utt")
  dim=$((lda_dim < size ? lda_dim : size))
  dim=$((dim < speakers ? dim : speakers - 1))
  ivector-subtract-global-mean "$dir/mean.vec" "$vectors" "ark:$dir/centred.ark"
  ivector-compute-lda --dim="$dim" "ark:$dir/centred.ark" "ark:$data/train/utt2spk" "$dir/lda.mat"
  ivector-transform "$dir/lda.mat" "ark:$dir/centred.ark" ark:- |
    ivector-normalize-length ark:- "ark:$dir/train.ark"
  ivector-compute-plda "ark:$data/train/spk2utt" "ark:$dir/train.ark" "$dir/model"
  rm "$dir/centred.ark" "$dir/train.ark"
}

prepare_kaldi_vectors() {
  local side
  ivector-mean "ark:$data/enroll/spk2utt" "scp:$data/enroll/ivector.scp" "ark:$dir/enroll.raw" \
    "ark,t:$dir/num_utts.ark"
  copy-vector "scp:$data/test/ivector.scp" "ark:$dir/test.raw"
  for side in enroll test; do
    ivector-subtract-global-mean "$dir/mean.vec" "ark:$dir/$side.raw" ark:- |
      ivector-transform "$dir/lda.mat" ark:- ark:- |
      ivector-normalize-length ark:- "ark:$dir/$side.ark"
    rm "$dir/$side.raw"
  done
}

train_mixture() {
  ivector-mplda-train "${settings[@]}" --missing-snr=prior --utt2snr="ark:$data/train/utt2snr" \
    "ark:$data/train/spk2utt" "scp:$data/train/ivector.scp" "$dir/model"
}

# train_model MODEL DATA DIR
train_model() {
  local data=$2 dir=$3/$1 settings
  settings=(--preset=paper --lda-dim="$lda_dim")
  case $1 in
    kaldi)
      run_jobs 1 "$dir/log/train" train_kaldi data dir lda_dim
      return
      ;;
    plda) settings+=(--num-components=1) ;;
    hard)
      settings+=(--num-components="$num_components" --alignment=hard)
      [[ -z $snr_thresholds ]] || settings+=(--snr-thresholds="$snr_thresholds")
      ;;
    soft) settings+=(--num-components="$num_components") ;;
    default) settings=(--utt2uniq="ark:$data/train/utt2uniq") ;;
  esac
  run_jobs 1 "$dir/log/train" train_mixture data dir settings
}

# score_system SYSTEM DATA DIR: score DIR/trials into DIR/SYSTEM/scores.
score_system() {
  local data=$2 dir scorer
  dir=$3/$(model_of "$1")
  if [[ $1 == kaldi ]]; then
    run_jobs 1 "$dir/log/prepare" prepare_kaldi_vectors data dir
    scorer=(ivector-plda-scoring --num-utts="ark:$dir/num_utts.ark"
      "$dir/model" "ark:$dir/enroll.ark" "ark:$dir/test.ark")
  else
    scorer=(ivector-mplda-score --num-threads=1 --missing-snr=prior
      --enroll-spk2utt="ark:$data/enroll/spk2utt"
      --enroll-utt2snr="ark:$data/enroll/utt2snr" --test-utt2snr="ark:$data/test/utt2snr")
    [[ $1 != fast ]] || scorer+=(--top-n=1)
    [[ $1 != default ]] || scorer+=(--enroll-utt2uniq="ark:$data/enroll/utt2uniq")
    scorer+=("$dir/model" "scp:$data/enroll/ivector.scp" "scp:$data/test/ivector.scp")
  fi
  "$utils/score_trials.sh" --nj "$nj" --cmd "$cmd" "$3/trials" "$3/$1/scores" "${scorer[@]}"
}

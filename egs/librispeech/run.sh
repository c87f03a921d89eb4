#!/usr/bin/env bash
# README.md describes the data and the protocol, and docs/recipes.md the stages and options.
here=$(dirname -- "$0")
. "$here/path.sh" || exit 1
. "$here/cmd.sh" || exit 1
. "$here/../../utils/internal/recipe.sh"

corpus='' train_sets='train-clean-100 train-clean-360' eval_sets='dev-clean test-clean'
max_utts=30 enroll_utts=3
parse_options "Compare PLDA back ends on LibriSpeech with added noise, from audio to error rates.

Usage: run.sh --corpus DIR --noise DIR [options]
  --corpus DIR             The LibriSpeech folder, which holds SPEAKERS.TXT
  --train-sets LIST        Its training subsets ($train_sets)
  --eval-sets LIST         Its enrolment and test subsets ($eval_sets)
  --max-utts N             Most training or test utterances of one speaker ($max_utts)
  --enroll-utts N          Most enrolment utterances of one speaker ($enroll_utts)
$shared_usage" 0 0 "$@"
check_shared_options
require_count 1 max_utts enroll_utts
if will_run 0; then
  require_folder corpus 'the LibriSpeech folder'
  require_folder noise 'a folder of noise recordings'
fi
start_recipe corpus

if begin_stage 0 'list the recordings and trials'; then
  rm -rf "${outputs[@]}"
  run_python "$recipe/local/prepare_librispeech.py" --genders="$genders" --snrs="$snrs" \
    --train-sets="$train_sets" --eval-sets="$eval_sets" --max-utts="$max_utts" \
    --enroll-utts="$enroll_utts" "$corpus" "$noise" data
  end_stage corpus train_sets eval_sets max_utts enroll_utts noise snrs genders
fi

if begin_stage 1 'decode the audio'; then
  for gender in $genders; do
    rm -rf "exp/$gender/audio"
    decode_audio.sh --nj "$nj" --cmd "$cmd" "data/$gender/clean" "exp/$gender/audio"
  done
  end_stage
fi

if begin_stage 2 'make noisy copies'; then
  for gender in $genders; do
    rm -rf "exp/$gender/noisy" "data/$gender/noisy"
    make_noisy_copies "$gender"
  done
  end_stage
fi

if begin_stage 3 'measure the SNR'; then
  for gender in $genders; do
    rm -rf "exp/$gender/snr"
    compute_snr.sh --nj "$nj" --cmd "$cmd" "data/$gender/all" "exp/$gender/snr"
  done
  end_stage
fi

if begin_stage 4 'compute features'; then
  for gender in $genders; do
    rm -rf "exp/$gender/features"
    make_features.sh --nj "$nj" --cmd "$cmd" --mfcc-config "$recipe/conf/mfcc.conf" \
      --vad-config "$recipe/conf/vad.conf" "data/$gender/all" "exp/$gender/features"
  done
  end_stage
fi

if begin_stage 5 'train the UBM and the i-vector extractor'; then
  for gender in $genders; do
    rm -rf "exp/$gender"/{ubm,extractor}
    select_keys "data/$gender"/{ubm/utt2spk,all/feats.scp} >"data/$gender/ubm/feats.scp"
    train_ubm.sh --nj "$nj" --cmd "$cmd --mem $extractor_mem" \
      --num-gauss "$num_gauss" --num-iters "$ubm_iters" "data/$gender/ubm" "exp/$gender/ubm"
    train_extractor.sh --nj "$nj" --cmd "$cmd --mem $extractor_mem" \
      --ivector-dim "$ivector_dim" --num-iters "$extractor_iters" \
      "exp/$gender/ubm" "data/$gender/ubm" "exp/$gender/extractor"
  done
  end_stage num_gauss ubm_iters ivector_dim extractor_iters
fi

if begin_stage 6 'extract i-vectors'; then
  for gender in $genders; do
    rm -rf "exp/$gender/ivectors"
    extract_ivectors.sh --nj "$nj" --cmd "$cmd --mem $extractor_mem" \
      "exp/$gender/extractor" "data/$gender/all" "exp/$gender/ivectors"
    share_out "$gender" "data/$gender"/all/{wav.scp,utt2snr} "exp/$gender/ivectors/ivector.scp"
  done
  end_stage
fi

if begin_stage 7 'train the back ends'; then
  rm -rf exp/backend
  [[ -z $vectors ]] || import_vectors
  for data in $(protocols); do train_systems "$data"; done
  end_stage vectors systems lda_dim num_components snr_thresholds
fi

if begin_stage 8 'score the trials'; then
  for data in $(protocols); do score_systems "$data"; done
  end_stage
fi

if begin_stage 9 'write tables and plots'; then
  for data in $(protocols); do evaluate_systems "$data"; done
  run_python "$utils/internal/summarise.py" --print-args=false exp/RESULTS exp/results/*/*/results.json
  end_stage
  cat exp/RESULTS
fi

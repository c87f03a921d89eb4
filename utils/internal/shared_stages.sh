# shellcheck shell=bash disable=SC2154  # recipe.sh sets the options.
# Stages 1 to 9 of both recipes. A run.sh sources this after its own stage 0, which lists the data.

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

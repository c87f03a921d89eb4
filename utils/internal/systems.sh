# shellcheck shell=bash
# Train, score and evaluate the back ends that the recipes compare.
# DATA is <lists>/<gender>/protocols/<name>, which holds the folders train, enroll and test.
# Its models and scores go to exp/backend/<gender>/<name>/<system>.

. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

all_systems='kaldi plda hard soft fast default'
systems=$all_systems lda_dim=200 num_components=3 snr_thresholds=''

gender_of() { basename "${1%/protocols/*}"; }

back_ends_of() { echo "exp/backend/$(gender_of "$1")/${1##*/}"; }

has_durations() { [[ -s $1/train/utt2dur && -s $1/enroll/utt2dur && -s $1/test/utt2dur ]]; }

# train_systems DATA
train_systems() {
  local train=$1/train model dir options
  for model in ${systems/fast/soft}; do # The system called fast scores the soft model in another way.
    dir=$(back_ends_of "$1")/$model
    [[ ! -f $dir/model ]] || continue
    options=(--preset=paper --lda-dim="$lda_dim")
    case $model in
      kaldi)
        save_command "$dir/log/train.sh" bash "$utils/internal/train_kaldi_plda.sh"
        run_jobs 1 "$dir/log/train" \
          bash "$dir/log/train.sh" "$lda_dim" "$train" "scp:$train/ivector.scp" "$dir"
        continue
        ;;
      plda) options+=(--num-components=1) ;;
      hard)
        options+=(--num-components="$num_components" --alignment=hard)
        options+=(${snr_thresholds:+"--snr-thresholds=$snr_thresholds"})
        ;;
      soft) options+=(--num-components="$num_components") ;;
      default)
        options=(--utt2uniq="ark:$train/utt2uniq")
        ! has_durations "$1" || options+=(--utt2dur="ark:$train/utt2dur")
        ;;
    esac
    run_jobs 1 "$dir/log/train" \
      ivector-mplda-train "${options[@]}" --missing-snr=prior --utt2snr="ark:$train/utt2snr" \
      "ark:$train/spk2utt" "scp:$train/ivector.scp" "$dir/model"
  done
}

# score_systems DATA: score the trials of all its conditions, each once.
score_systems() {
  local enroll=$1/enroll test=$1/test root system dir normalise scorer
  root=$(back_ends_of "$1")
  awk '!seen[$1, $2]++ { print $1, $2 }' "$test"/trials_* >"$root/trials"
  for system in $systems; do
    dir=$root/${system/fast/soft}
    if [[ $system == kaldi ]]; then
      normalise=(ark:- \| ivector-transform "$dir/lda.mat" ark:- ark:- \| ivector-normalize-length ark:-)
      run_jobs 1 "$dir/log/prepare" \
        ivector-mean "ark:$enroll/spk2utt" "scp:$enroll/ivector.scp" ark:- "ark,t:$dir/num_utts.ark" \| \
        ivector-subtract-global-mean "$dir/mean.vec" ark:- "${normalise[@]}" "ark:$dir/enroll.ark" \&\& \
        ivector-subtract-global-mean "$dir/mean.vec" "scp:$test/ivector.scp" "${normalise[@]}" \
        "ark:$dir/test.ark"
      scorer=(ivector-plda-scoring --num-utts="ark:$dir/num_utts.ark"
        "$dir/model" "ark:$dir/enroll.ark" "ark:$dir/test.ark")
    else
      scorer=(ivector-mplda-score --missing-snr=prior --enroll-spk2utt="ark:$enroll/spk2utt"
        --enroll-utt2snr="ark:$enroll/utt2snr" --test-utt2snr="ark:$test/utt2snr")
      [[ $system != fast ]] || scorer+=(--top-n=1)
      if [[ $system == default ]]; then
        scorer+=(--enroll-utt2uniq="ark:$enroll/utt2uniq")
        ! has_durations "$1" ||
          scorer+=(--enroll-utt2dur="ark:$enroll/utt2dur" --test-utt2dur="ark:$test/utt2dur")
      fi
      scorer+=("$dir/model" "scp:$enroll/ivector.scp" "scp:$test/ivector.scp")
    fi
    "$utils/score_trials.sh" --nj "$nj" --cmd "$cmd" "$root/trials" "$root/$system/scores" "${scorer[@]}"
  done
}

# evaluate_systems DATA: a table and plots for each condition, in exp/results/<gender>/<condition>.
evaluate_systems() {
  local test=$1/test scores=() system trials dir
  for system in $systems; do scores+=("$(back_ends_of "$1")/$system/scores"); done
  for trials in "$test"/trials_*; do
    dir=exp/results/$(gender_of "$1")/${trials#"$test"/trials_}
    run_jobs 1 "$dir/log/evaluate" \
      ivector-mplda-eval --names="${systems// /,}" --utt2spk="ark:$test/utt2true_spk" \
      --test-utt2snr="ark:$test/utt2snr" --missing-snr=skip --json="$dir/results.json" \
      --det-plot="$dir/det.pdf" --snr-plot="$dir/eer_by_snr.pdf" "$trials" "${scores[@]}" \
      \> "$dir/table.txt"
  done
}

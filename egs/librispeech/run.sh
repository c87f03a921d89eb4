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

# Stages 1 to 9 go from the listed recordings to error rates, in the same way for every corpus.
# shellcheck source=utils/internal/shared_stages.sh
. "$utils/internal/shared_stages.sh"

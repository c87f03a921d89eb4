#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR
here=$(dirname -- "$0")
# shellcheck source=path.sh
. "$here/path.sh" || exit 1
# shellcheck source=cmd.sh
. "$here/cmd.sh" || exit 1
# shellcheck source=../../utils/recipe.sh
. "$here/../../utils/recipe.sh"

corpus='' train_sets='train-clean-100 train-clean-360' eval_sets='dev-clean test-clean'
max_utts=30 enroll_utts=3

check_own_options() { require_count 1 max_utts enroll_utts; }

check_corpus() { require_folder corpus 'the LibriSpeech folder'; }

prepare() {
  prepare_lists prepare_librispeech.py --train-sets="$train_sets" --eval-sets="$eval_sets" \
    --max-utts="$max_utts" --enroll-utts="$enroll_utts" "$corpus"
}

# utils/recipe.sh has stages 1 to 9.
define_stage 0 'list the recordings and trials' prepare \
  'corpus train_sets eval_sets max_utts enroll_utts noise snrs genders' ''

run_recipe "Compare PLDA back ends on LibriSpeech with added noise, from audio to error rates.

Usage: run.sh --corpus DIR --noise DIR [options]
  --corpus DIR             The LibriSpeech folder, which holds SPEAKERS.TXT
  --train-sets LIST        Its training subsets ($train_sets)
  --eval-sets LIST         Its enrolment and test subsets ($eval_sets)
  --max-utts N             Most training or test utterances of one speaker ($max_utts)
  --enroll-utts N          Most enrolment utterances of one speaker ($enroll_utts)" corpus "$@"

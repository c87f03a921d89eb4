#!/usr/bin/env bash
# README.md describes the data and the protocol, and docs/recipes.md the stages and options.
here=$(dirname -- "$0")
. "$here/path.sh" || exit 1
. "$here/cmd.sh" || exit 1
. "$here/../../utils/internal/recipe.sh"

conditions='3 4 5'
paths=(sre06 sre08 sre10 sre12 key file_map speaker_table late_file_map late_speaker_table
  channel_types ubm_data)
for name in "${paths[@]}"; do declare "$name="; done
parse_options "Compare PLDA back ends on the core test of NIST SRE 2012, from audio to error rates.

Usage: run.sh --sre06 DIR --sre08 DIR --sre10 DIR --sre12 DIR --noise DIR [options]
  --sre06 DIR              A folder with all of SRE06 somewhere below it
  --sre08 DIR              The same for SRE08
  --sre10 DIR              The same for SRE10
  --sre12 DIR              The SRE12 evaluation set
  --conditions LIST        Common conditions ($conditions)
  --key FILE               The core trial key (this and the next four: found below --sre12)
  --file-map FILE          The target speakers' files, v2.1
  --speaker-table FILE     The target speakers' genders, v2
  --late-file-map FILE     The files of the late additions, v3
  --late-speaker-table FILE  Their genders, v3
  --channel-types FILE     Lines of '<file name>:<side> tel|mic', to correct the recipe's choice
  --ubm-data DIR           A Kaldi data folder of more speech for the UBM, such as SRE05
$shared_usage" 0 0 "$@"
check_shared_options
require_words conditions '[1-5]' 'numbers from 1 to 5'
if will_run 0; then
  require_folder sre12 'the SRE12 evaluation set'
  require_folder sre06 'the SRE06 training and test sets'
  require_folder sre08 'the SRE08 training and test sets'
  require_folder sre10 'the SRE10 evaluation set'
  require_folder noise 'a folder of noise recordings'
fi
start_recipe "${paths[@]}"

if begin_stage 0 'list the recordings and trials'; then
  rm -rf "${outputs[@]}"
  options=(--genders="$genders" --snrs="$snrs" --conditions="$conditions")
  for name in "${paths[@]}"; do options+=("--${name//_/-}=${!name}"); done
  run_python "$recipe/local/prepare_sre12.py" "${options[@]}" "$noise" data
  end_stage "${paths[@]}" conditions noise snrs genders
fi

# Stages 1 to 9 go from the listed recordings to error rates, in the same way for every corpus.
# shellcheck source=utils/internal/shared_stages.sh
. "$utils/internal/shared_stages.sh"

# These tables vary the hard and the soft decision, so they are made if --systems has both.
if [[ $systems == *hard* && $systems == *soft* ]] && begin_stage 10 'make the tables of the papers'; then
  save_command exp/papers/tables.sh python3 -B "$recipe/../papers/tables.py"
  for gender in male female pooled; do
    read -ra folders <<<"$(protocols "$gender")"
    ((${#folders[@]} == 0)) || run_jobs 1 "exp/papers/log/$gender" \
      bash exp/papers/tables.sh --lda-dim="$lda_dim" "exp/papers/$gender" "${folders[@]}"
  done
  end_stage
  tail --verbose --lines=+1 exp/papers/*/tables.md
fi

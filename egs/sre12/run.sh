#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR
here=$(dirname -- "$0")
# shellcheck source=path.sh
. "$here/path.sh" || exit 1
# shellcheck source=cmd.sh
. "$here/cmd.sh" || exit 1
# shellcheck source=../../utils/recipe.sh
. "$here/../../utils/recipe.sh"

conditions='3 4 5'
paths='sre06 sre08 sre10 sre12 key file_map speaker_table late_file_map late_speaker_table'
paths+=' channel_types ubm_data'
for name in $paths; do declare "$name="; done

check_own_options() { require_words conditions '[1-5]' 'numbers from 1 to 5'; }

check_corpus() {
  require_folder sre12 'the SRE12 evaluation set'
  require_folder sre06 'the SRE06 training and test sets'
  require_folder sre08 'the SRE08 training and test sets'
  require_folder sre10 'the SRE10 evaluation set'
}

prepare() {
  local name settings=(--conditions="$conditions")
  for name in $paths; do settings+=("--${name//_/-}=${!name}"); done
  prepare_lists prepare_sre12.py "${settings[@]}"
}

# utils/recipe.sh has stages 1 to 9.
define_stage 0 'list the recordings and trials' prepare "$paths conditions noise snrs genders" ''

run_recipe "Compare PLDA back ends on the core test of NIST SRE 2012, from audio to error rates.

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
  --channel-types FILE     Lines of '<file name>:<side> tel|mic', to correct the recipe's guess
  --ubm-data DIR           A Kaldi data folder of more speech for the UBM, such as SRE05" \
  "$paths" "$@"

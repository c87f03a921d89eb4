#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/lib.sh"

utt_prefix='' utt_suffix=''
parse_options "Give a data folder the utt2snr of the folders that it was copied, cut or combined from.
It is for the same audio only: a noisy or reverberated copy needs compute_snr.sh.

Usage: ${0##*/} [options] <data-dir> <source-dir> [<source-dir> ...]
  --utt-prefix TEXT        What copy_data_dir.sh put before each key
  --utt-suffix TEXT        What it put after each key" 2 '' "$@"
data=${args[0]} sources=("${args[@]:1}")
tables=()
for source in "${sources[@]}"; do tables+=("$source/utt2snr"); done
require_files "$data/utt2spk" "${tables[@]}"

lines=$(clean_lines "${tables[@]}" | prefix=$utt_prefix suffix=$utt_suffix \
  awk '{ print ENVIRON["prefix"] $1 ENVIRON["suffix"], $2 }' | sort -u)
lines=$(select_keys "$data/utt2spk" <(echo "$lines"))
[[ -n $lines ]] ||
  die "no utterance of $data has an SNR in ${sources[*]}; are --utt-prefix and --utt-suffix right?"
clash=$(awk 'seen[$1]++ && !n++ { print $1 }' <<<"$lines")
[[ -z $clash ]] || die "$clash has two different SNRs in ${sources[*]}"
write_file "$data/utt2snr" echo "$lines"
say "$data/utt2snr has $(wc -l <<<"$lines") of the $(clean_lines "$data/utt2spk" | wc -l) utterances"

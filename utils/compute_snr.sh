#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

channel=-1
parse_options "Measure the SNR of a Kaldi data folder's utterances, and write its utt2snr.
It reads wav.scp and, if there is one, segments. Silent utterances get no line.

Usage: ${0##*/} [options] <data-dir> <work-dir>
$job_usage
  --channel N              Channel of recordings that have several, from 0" 2 2 "$@"
data=${args[0]} dir=${args[1]}
require_count 1 nj
require_plain_paths "$data" "$dir"
require_files "$data/wav.scp"
require_programs compute-snr

measure() {
  local input=("scp:$dir/part.$1")
  [[ $list == wav.scp ]] || input=(--segments="$dir/part.$1" "scp:$data/wav.scp")
  : >"$dir/utt2snr.$1"
  # It is no failure if one job's utterances are all silent.
  compute-snr --num-threads=1 --channel="$channel" "${input[@]}" "ark,t:$dir/utt2snr.$1" 2>&1 |
    tee "$dir/messages.$1" || grep -aq '^ERROR.*no utterance was measured' "$dir/messages.$1"
}

list=wav.scp
[[ ! -f $data/segments ]] || list=segments
rm -f "$data/utt2snr"
split_lines "$data/$list" "$dir/part"
run_jobs "$nj" "$dir/log/compute_snr" measure data dir list channel
measured=$(join_parts "$dir/utt2snr" | wc -l)
((measured > 0)) || die "no utterance of $data could be measured; see $dir/log/compute_snr.*.log"
write_file "$data/utt2snr" join_parts "$dir/utt2snr"
say "$data/utt2snr has $measured of the $(join_parts "$dir/part" | wc -l) utterances"

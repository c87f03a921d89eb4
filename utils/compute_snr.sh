#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/lib.sh"

channel=-1
parse_options "Measure the SNR of a Kaldi data folder's utterances, and write its utt2snr.
It reads wav.scp and, if there is one, segments. Silent utterances get no line.

Usage: ${0##*/} [options] <data-dir> <work-dir>
$job_usage
  --channel N              Channel of recordings that have several, from 0" 2 2 "$@"
data=${args[0]} dir=${args[1]}
[[ $channel == -1 ]] || require_count 0 channel
require_plain_paths "$data"
require_files "$data/wav.scp"
require_programs compute-snr

start_run "$dir"
rm -f "$data/utt2snr"
if [[ -f $data/segments ]]; then
  split_lines "$data/segments" "$run/part"
  input=(--segments="$run/part.JOB" "scp:$data/wav.scp")
else
  split_lines "$data/wav.scp" "$run/part"
  input=("scp:$run/part.JOB")
fi
# It is no failure if one job's utterances are all silent.
run_jobs "$nj" "$run/log/compute_snr" \
  touch "$run/utt2snr.JOB" \; \
  compute-snr --channel="$channel" "${input[@]}" "ark,t:$run/utt2snr.JOB" '2>&1' \| \
  tee "$run/messages.JOB" \|\| grep -aq '^ERROR.*no utterance was measured' "$run/messages.JOB"
measured=$(join_parts "$run/utt2snr" | wc -l)
((measured > 0)) || die "no utterance of $data could be measured; see $run/log/compute_snr.*.log"
write_file "$data/utt2snr" join_parts "$run/utt2snr"
say "$data/utt2snr has $measured of the $(join_parts "$run/part" | wc -l) utterances"

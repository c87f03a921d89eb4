#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/audio.sh"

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
split_audio "$data"
run_audio_jobs measured "$run/log/compute_snr" utt2snr \
  compute-snr --channel="$channel" "${segments_option[@]}" "$wav_rspecifier" "ark,t:$run/utt2snr.JOB"
write_file "$data/utt2snr" join_parts "$run/utt2snr"
say "$data/utt2snr has $(wc -l <"$data/utt2snr") of the $(join_parts "$run/part" | wc -l) utterances"

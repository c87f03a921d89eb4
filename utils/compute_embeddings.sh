#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/audio.sh"

channel=-1 convention='' window='' shift=''
parse_options "Run an ONNX speaker network on a Kaldi data folder's wav.scp and, if there is one, segments.
It writes xvector.scp, utt2snr and utt2dur in the output folder. Bad and silent files get no line.

Usage: ${0##*/} [options] <extractor.onnx> <data-dir> <output-dir>
$job_usage
  --window SECONDS         Embed sliding windows of the speech, and write their segments too
  --shift SECONDS          From one window to the next (half a window)
  --channel N              Channel of recordings that have several, from 0
  --convention TOOLKIT     wespeaker or 3d-speaker, if the network's file does not tell" 3 3 "$@"
network=${args[0]} data=${args[1]} dir=${args[2]}
[[ $channel == -1 ]] || require_count 0 channel
require_plain_paths "$data"
require_files "$network" "$data/wav.scp"
require_programs compute-embeddings
[[ ! $dir -ef $data || -z $window ]] || die "the windows need a folder of their own, not $data"

start_run "$dir"
tables=(utt2snr utt2dur ${window:+segments} xvector.scp)
split_audio "$data"
save_command "$run/embed.sh" compute-embeddings --channel="$channel" \
  ${convention:+"--convention=$convention"} ${window:+"--window=$window"} ${shift:+"--shift=$shift"}
ln -s -- "$(realpath -- "$network")" "$run/extractor.onnx"
run_audio_jobs embedded "$run/log/compute_embeddings" "${tables[*]}" \
  bash "$run/embed.sh" --write-utt2snr="ark,t:$run/utt2snr.JOB" \
  --write-utt2dur="ark,t:$run/utt2dur.JOB" ${window:+"--write-segments=$run/segments.JOB"} \
  "${segments_option[@]}" "$run/extractor.onnx" "$wav_rspecifier" \
  "ark,scp:$run/xvector.JOB.ark,$run/xvector.scp.JOB"
rm -f "$dir/xvector.scp"
for table in "${tables[@]}"; do write_file "$dir/$table" sort <(join_parts "$run/$table"); done
say "$dir/xvector.scp has $(wc -l <"$dir/xvector.scp") vectors; the logs in $run/log name any that are left out"

#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/audio.sh"

sample_rate=8000 channel=-1 segments='' utt2dur=''
parse_options "Decode a data folder's audio to 16-bit mono WAV, which is all that Kaldi reads.
It reads source.scp (WAV, FLAC, SPHERE or pipes) and writes wav.scp. If there is an utt2channel,
it gives each recording's channel. An utterance that would clip is made quieter.

Usage: ${0##*/} [options] <data-dir> <audio-dir>
$job_usage
  --sample-rate HZ         Resample to this rate; 0 keeps each recording's own ($sample_rate)
  --channel N              Channel, from 0, where neither utt2channel nor a segment gives one
  --segments FILE          Cut these utterances out of the recordings
  --utt2dur FILE           Also write the durations, in seconds
$format_usage" 2 2 "$@"
data=${args[0]} dir=${args[1]}
require_count 0 sample_rate
[[ $channel == -1 ]] || require_count 0 channel
require_words format 'ark|wav' 'ark or wav'
require_plain_paths "$data"
require_files "$data/source.scp" ${segments:+"$segments"}
for output in "$data/wav.scp" "$utt2dur"; do
  require_apart "$output" "$data"/{source.scp,utt2channel} "$segments"
done

start_run "$dir"
rm -f "$data/wav.scp"
options=(--sample-rate="$sample_rate" --channel="$channel")
[[ ! -f $data/utt2channel ]] || options+=(--utt2channel="ark:$data/utt2channel")
split_lines "${segments:-$data/source.scp}" "$run/part"
if [[ -n $segments ]]; then
  input=(--segments="$run/part.JOB" "scp:$data/source.scp")
else
  input=("scp:$run/part.JOB")
fi
decoded=$(wave_wspecifier "$run/part")
save_command "$run/decode.sh" python3 -B "$utils/internal/decode_audio.py"
run_jobs "$nj" "$run/log/decode" \
  bash "$run/decode.sh" "${options[@]}" "${input[@]}" "$decoded" "ark,t:$run/utt2dur.JOB"
[[ -z $utt2dur ]] || write_file "$utt2dur" sort <(join_parts "$run/utt2dur")
write_file "$data/wav.scp" sort <(join_parts "$run/wav.scp")

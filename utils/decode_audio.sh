#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

sample_rate=8000
parse_options "Decode a data folder's audio to 16-bit mono WAV, which is all that Kaldi reads.
It reads source.scp (WAV, FLAC, SPHERE or pipes) and utt2channel, and writes wav.scp.

Usage: ${0##*/} [options] <data-dir> <audio-dir>
$job_usage
  --sample-rate HZ         Resample to this rate ($sample_rate)" 2 2 "$@"
data=${args[0]} dir=${args[1]}
require_count 1 nj sample_rate
require_plain_paths "$data" "$dir"
require_files "$data/source.scp" "$data/utt2channel"

decode() {
  python3 -B "$utils/decode_audio.py" --num-threads=1 --sample-rate="$sample_rate" \
    "scp:$dir/source.$1" "ark:$data/utt2channel" "ark,scp:$dir/wav.$1.ark,$dir/wav.scp.$1"
}

rm -f "$data/wav.scp"
split_lines "$data/source.scp" "$dir/source"
run_jobs "$nj" "$dir/log/decode" decode data dir sample_rate
write_file "$data/wav.scp" join_parts "$dir/wav.scp"

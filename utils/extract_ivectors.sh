#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/lib.sh"

parse_options "Extract an i-vector for each utterance, and list them in <ivector-dir>/ivector.scp.

Usage: ${0##*/} [options] <extractor-dir> <data-dir> <ivector-dir>
$job_usage" 3 3 "$@"
model=${args[0]} data=${args[1]} dir=${args[2]}
require_plain_paths "$model"
require_files "$model"/{final.ie,final.dubm,post.conf} "$data/feats.scp"

start_run "$dir"
rm -f "$dir/ivector.scp"
split_lines "$data/feats.scp" "$run/feats"
run_jobs "$nj" "$run/log/extract" \
  gmm-global-get-post --config="$model/post.conf" "$model/final.dubm" "scp:$run/feats.JOB" ark:- \| \
  ivector-extract "$model/final.ie" "scp:$run/feats.JOB" ark,o:- \
  "ark,scp:$run/ivector.JOB.ark,$run/ivector.scp.JOB"
require_keys "$data/feats.scp" <(join_parts "$run/ivector.scp") "i-vector (see $run/log)"
write_file "$dir/ivector.scp" join_parts "$run/ivector.scp"

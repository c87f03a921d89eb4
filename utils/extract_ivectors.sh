#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

parse_options "Extract an i-vector for each utterance, and list them in <ivector-dir>/ivector.scp.

Usage: ${0##*/} [options] <extractor-dir> <data-dir> <ivector-dir>
$job_usage" 3 3 "$@"
model=${args[0]} data=${args[1]} dir=${args[2]}
require_count 1 nj
require_plain_paths "$model" "$data" "$dir"
require_files "$model"/{final.ie,final.dubm,post.conf} "$data/feats.scp"

extract() {
  gmm-global-get-post --config="$model/post.conf" "$model/final.dubm" "scp:$dir/feats.$1" ark:- |
    ivector-extract "$model/final.ie" "scp:$dir/feats.$1" ark,o:- \
      "ark,scp:$dir/ivector.$1.ark,$dir/ivector.scp.$1"
}

rm -f "$dir/ivector.scp"
split_lines "$data/feats.scp" "$dir/feats"
run_jobs "$nj" "$dir/log/extract" extract model dir
require_keys "$data/feats.scp" <(join_parts "$dir/ivector.scp") "i-vector (see $dir/log)"
write_file "$dir/ivector.scp" join_parts "$dir/ivector.scp"

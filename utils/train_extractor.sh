#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

ivector_dim=500 num_iters=5
parse_options "Train an i-vector extractor. <extractor-dir> gets final.ie, final.dubm and post.conf.

Usage: ${0##*/} [options] <ubm-dir> <data-dir> <extractor-dir>
$job_usage
  --ivector-dim N          Total-variability factors ($ivector_dim)
  --num-iters N            EM iterations ($num_iters)" 3 3 "$@"
ubm=${args[0]} data=${args[1]} dir=${args[2]}
require_count 1 nj ivector_dim num_iters
require_plain_paths "$ubm" "$data" "$dir"
require_files "$ubm/final.dubm" "$data/feats.scp"

start() {
  gmm-global-to-fgmm "$dir/final.dubm" - |
    ivector-extractor-init --ivector-dim="$ivector_dim" --use-weights=false - "$dir/0.ie"
}

accumulate() {
  gmm-global-get-post --config="$dir/post.conf" "$dir/final.dubm" "scp:$dir/feats.$1" ark:- |
    ivector-extractor-acc-stats "$dir/$iter.ie" "scp:$dir/feats.$1" ark,o:- "$dir/acc.$1"
}

update() {
  ivector-extractor-sum-accs "$dir"/acc.* "$dir/sum"
  ivector-extractor-est --num-threads=1 "$dir/$iter.ie" "$dir/sum" "$dir/$((iter + 1)).ie"
  rm "$dir"/acc.* "$dir/sum" "$dir/$iter.ie"
}

rm -f "$dir/final.ie" "$dir"/acc.*
split_lines "$data/feats.scp" "$dir/feats"
[[ $ubm -ef $dir ]] || cp "$ubm/final.dubm" "$dir/final.dubm"
printf '%s\n' --n=20 --min-post=0.025 >"$dir/post.conf"
run_jobs 1 "$dir/log/start_extractor" start dir ivector_dim
for ((iter = 0; iter < num_iters; iter++)); do
  run_jobs "$nj" "$dir/log/accumulate_extractor_$iter" accumulate dir iter
  run_jobs 1 "$dir/log/update_extractor_$iter" update dir iter
done
mv "$dir/$num_iters.ie" "$dir/final.ie"

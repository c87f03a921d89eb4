#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

num_gauss=1024 num_iters=4
parse_options "Train a universal background model with diagonal covariances, <ubm-dir>/final.dubm.

Usage: ${0##*/} [options] <data-dir> <ubm-dir>
$job_usage
  --num-gauss N            Gaussians ($num_gauss)
  --num-iters N            Passes over all the frames, after a start on a sample ($num_iters)" \
  2 2 "$@"
data=${args[0]} dir=${args[1]}
require_count 1 nj
require_count 2 num_gauss
require_count 0 num_iters
require_plain_paths "$data" "$dir"
require_files "$data/feats.scp"

start() {
  gmm-global-init-from-feats --num-threads=1 --num-iters=20 --num-frames=$((500 * num_gauss)) \
    --num-gauss="$num_gauss" --num-gauss-init=$((num_gauss / 2)) "scp:$data/feats.scp" "$dir/0.dubm"
}

accumulate() { gmm-global-acc-stats "$dir/$iter.dubm" "scp:$dir/feats.$1" "$dir/acc.$1"; }

update() {
  gmm-global-sum-accs - "$dir"/acc.* | gmm-global-est "$dir/$iter.dubm" - "$dir/$((iter + 1)).dubm"
  rm "$dir"/acc.* "$dir/$iter.dubm"
}

rm -f "$dir/final.dubm" "$dir"/acc.*
split_lines "$data/feats.scp" "$dir/feats"
run_jobs 1 "$dir/log/start" start data dir num_gauss
for ((iter = 0; iter < num_iters; iter++)); do
  run_jobs "$nj" "$dir/log/accumulate_$iter" accumulate dir iter
  run_jobs 1 "$dir/log/update_$iter" update dir iter
done
mv "$dir/$num_iters.dubm" "$dir/final.dubm"

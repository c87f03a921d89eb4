#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/lib.sh"

num_gauss=1024 num_iters=4
parse_options "Train a universal background model with diagonal covariances, <ubm-dir>/final.dubm.

Usage: ${0##*/} [options] <data-dir> <ubm-dir>
$job_usage
  --num-gauss N            Gaussians ($num_gauss)
  --num-iters N            Passes over all the frames, after a start on a sample ($num_iters)" \
  2 2 "$@"
data=${args[0]} dir=${args[1]}
require_count 2 num_gauss
require_count 0 num_iters
require_plain_paths "$data"
require_files "$data/feats.scp"

start_run "$dir"
split_lines "$data/feats.scp" "$run/feats"
run_jobs 1 "$run/log/start" \
  gmm-global-init-from-feats --num-threads=1 --num-iters=20 --num-frames=$((500 * num_gauss)) \
  --num-gauss="$num_gauss" --num-gauss-init=$((num_gauss / 2)) "scp:$data/feats.scp" "$run/0.dubm"
for ((iter = 0; iter < num_iters; iter++)); do
  run_jobs "$nj" "$run/log/accumulate_$iter" \
    gmm-global-acc-stats "$run/$iter.dubm" "scp:$run/feats.JOB" "$run/acc.JOB"
  run_jobs 1 "$run/log/update_$iter" \
    gmm-global-sum-accs - "$run/acc.*" \| gmm-global-est "$run/$iter.dubm" - "$run/$((iter + 1)).dubm"
  rm "$run"/acc.* "$run/$iter.dubm"
done
mv "$run/$num_iters.dubm" "$dir/final.dubm"

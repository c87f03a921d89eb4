#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/lib.sh"

ivector_dim=500 num_iters=5
parse_options "Train an i-vector extractor. <extractor-dir> gets final.ie, final.dubm and post.conf.

Usage: ${0##*/} [options] <ubm-dir> <data-dir> <extractor-dir>
$job_usage
  --ivector-dim N          Total-variability factors ($ivector_dim)
  --num-iters N            EM iterations ($num_iters)" 3 3 "$@"
ubm=${args[0]} data=${args[1]} dir=${args[2]}
require_count 1 ivector_dim num_iters
require_files "$ubm/final.dubm" "$data/feats.scp"

start_run "$dir"
split_lines "$data/feats.scp" "$run/feats"
cp -- "$ubm/final.dubm" "$run/final.dubm"
printf '%s\n' --n=20 --min-post=0.025 >"$run/post.conf"
run_jobs 1 "$run/log/start" \
  gmm-global-to-fgmm "$run/final.dubm" - \| \
  ivector-extractor-init --ivector-dim="$ivector_dim" --use-weights=false - "$run/0.ie"
for ((iter = 0; iter < num_iters; iter++)); do
  run_jobs "$nj" "$run/log/accumulate_$iter" \
    gmm-global-get-post --config="$run/post.conf" "$run/final.dubm" "scp:$run/feats.JOB" ark:- \| \
    ivector-extractor-acc-stats "$run/$iter.ie" "scp:$run/feats.JOB" ark,o:- "$run/acc.JOB"
  run_jobs 1 "$run/log/update_$iter" \
    ivector-extractor-sum-accs "$run/acc.*" "$run/sum" \&\& \
    ivector-extractor-est --num-threads=1 "$run/$iter.ie" "$run/sum" "$run/$((iter + 1)).ie"
  rm "$run"/acc.* "$run/sum" "$run/$iter.ie"
done
mv "$run/$num_iters.ie" "$run/final.ie"
mv "$run"/{final.dubm,post.conf,final.ie} "$dir"

#!/usr/bin/env bash
# Run Kaldi-style jobs on this machine, as many at a time as there are cores for.
#   run_local.sh [--max-jobs-run N] [--num-threads N] [JOB=1:N] <log> <command ...>
# Options for clusters, such as --mem, are ignored.
# shellcheck source-path=SCRIPTDIR source=job_line.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/job_line.sh"

num_threads=${options[num-threads]-1}
require_count 1 num_threads
cores=$(OMP_NUM_THREADS='' nproc)
max_jobs_run=${options[max-jobs-run]-$((cores > num_threads ? cores / num_threads : 1))}
require_count 1 max_jobs_run

seq "$first" "$last" | xargs -n 1 -P "$max_jobs_run" bash -c \
  "$script"$'\n''run_one "$1" >"$(numbered "$log" "$1")" 2>&1' job || true
report_jobs

#!/usr/bin/env bash
# Run Kaldi-style jobs on this machine, as many at a time as there are cores for.
#   run_local.sh [--max-jobs-run N] [--num-threads N] [JOB=1:N] <log> <command ...>
# Long options for clusters, such as --mem, are ignored, and so are -l, -p and -q.
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/job_line.sh"

cores=$(OMP_NUM_THREADS='' nproc)
at_once=${max_jobs_run:-$((cores / ${num_threads:-1}))}
at_once=$((at_once < 1 ? 1 : at_once > last - first ? last - first + 1 : at_once))
# Each job is told its share of the cores.
export OMP_NUM_THREADS=${num_threads:-${OMP_NUM_THREADS:-$((cores > at_once ? cores / at_once : 1))}}

clear_logs
# shellcheck disable=SC2016  # the inner shell expands these
for ((job = first; job <= last; job++)); do
  printf '%s\0' "$job" "$(numbered "$log" "$job")"
done | xargs -0 -n 2 -P "$at_once" bash -c 'bash "${@:1:4}" >"$5" 2>&1' job "${one_job[@]}" || true
report_jobs

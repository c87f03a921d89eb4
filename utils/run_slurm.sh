#!/usr/bin/env bash
# Run Kaldi-style jobs as one Slurm array, and wait for it.
#   run_slurm.sh [--max-jobs-run N] [--num-threads N] [--mem 4G] [JOB=1:N] <log> <command ...>
# Any other `--name value`, such as --partition or --time, goes to sbatch.
# shellcheck source-path=SCRIPTDIR source=job_line.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/job_line.sh"

command -v sbatch >/dev/null || die "sbatch is not on PATH; run_local.sh runs jobs without Slurm"
[[ $PWD/$log != *[%\\]* ]] || die "Slurm cannot log to $PWD/$log: the path holds % or a backslash"

array=$first-$last flags=()
for option in "${!options[@]}"; do
  case $option in
    max-jobs-run) array+=%${options[$option]} ;;
    num-threads) flags+=("--cpus-per-task=${options[$option]}") ;;
    gpu) [[ ${options[$option]} == 0 ]] || flags+=("--gpus=${options[$option]}") ;;
    *) flags+=("--$option=${options[$option]}") ;;
  esac
done

# The name is this submission's alone, so an interruption cancels no other job.
job_name=${options[job-name]-${log##*/}}.$$.$RANDOM
cancel() {
  scancel --user="$(id -un)" --name="$job_name" || true
  kill "$!" 2>/dev/null || true
  die "interrupted; the jobs are cancelled"
}
trap cancel INT TERM HUP

# Slurm writes the log, so that its own reasons for ending a job (time, memory) are in there too.
sbatch "${flags[@]}" --wait --quiet --export=ALL --array="$array" --job-name="$job_name" \
  --output="$(numbered "$log" %a)" >/dev/null <<SCRIPT &
#!/usr/bin/env bash
$script
run_one "\$SLURM_ARRAY_TASK_ID"
SCRIPT
if wait "$!"; then
  # A network file system may show the logs late.
  for _ in {1..30}; do
    [[ -n $(failed_logs) ]] || break
    sleep 2
  done
elif [[ ! -e $(numbered "$log" "$first") ]]; then
  die "Slurm refused or cancelled the jobs for $log"
fi
report_jobs

#!/usr/bin/env bash
# Run Kaldi-style jobs as one Slurm array, and wait for it.
#   run_slurm.sh [--max-jobs-run N] [--num-threads N] [--mem 4G] [JOB=1:N] <log> <command ...>
# Any other long option, such as --partition=cpu or --exclusive, goes to sbatch, and so does -p cpu.
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/job_line.sh"

command -v sbatch >/dev/null || die "sbatch is not on PATH; run_local.sh runs jobs without Slurm"
[[ $PWD/$log != *[%\\]* ]] || die "Slurm cannot log to $PWD/$log: the path holds % or a backslash"

requests=(${num_threads:+"--cpus-per-task=$num_threads"}) memory='' job_name=${log##*/}
for option in "${options[@]}"; do
  value=${option#*=}
  case $option in
    # sbatch takes one kind of memory request, so the last one holds.
    --mem=* | --mem-per-cpu=* | --mem-per-gpu=*) memory=$option ;;
    --gpu=*) [[ $value == 0 ]] || requests+=("--gpus=$value") ;;
    --job-name=*) job_name=$value ;;
    -V | -cwd) ;; # Slurm does anyway what these ask of qsub.
    -q=*) die "-q is a queue to qsub and a quality of service to sbatch; give --partition or --qos" ;;
    -l=*) # These are qsub's resources.
      IFS=, read -ra resources <<<"$value"
      for resource in "${resources[@]}"; do
        case $resource in
          mem_free=* | ram_free=* | h_vmem=*) memory=--mem=${resource#*=} ;;
          h_rt=*:*:*) requests+=("--time=${resource#*=}") ;;
          gpu=0 | arch=*) ;;
          gpu=*) requests+=("--gpus=${resource#*=}") ;;
          *) die "Slurm has no '-l $resource'; give sbatch's own option for it" ;;
        esac
      done
      ;;
    -p=*)
      [[ ! $value =~ ^-?[0-9]+$ ]] || die "-p $value is a priority to qsub; give --nice or --partition"
      requests+=(-p "$value")
      ;;
    -?=*) requests+=("${option:0:2}" "$value") ;;
    *) requests+=("$option") ;;
  esac
done

# The name is this submission's alone, so an interruption cancels no other job.
job_name+=.$$.$RANDOM
cancel() {
  scancel --user="$(id -un)" --name="$job_name" || true
  kill "$!" 2>/dev/null || true
  die "interrupted; the jobs are cancelled"
}
trap cancel INT TERM HUP

clear_logs
# Slurm writes the log, so that its own reasons for ending a job (time, memory) are in there too.
sbatch "${requests[@]}" ${memory:+"$memory"} --wait --quiet --export=ALL --job-name="$job_name" \
  --array="$first-$last${max_jobs_run:+%$max_jobs_run}" --output="$(numbered "$log" %a)" \
  >/dev/null <<SCRIPT &
#!/usr/bin/env bash
export OMP_NUM_THREADS=${num_threads:-\$SLURM_CPUS_ON_NODE}
exec bash ${one_job[*]@Q} "\$SLURM_ARRAY_TASK_ID"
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

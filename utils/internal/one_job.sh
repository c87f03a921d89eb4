#!/usr/bin/env bash
# Run one job for run_local.sh or run_slurm.sh. Its output goes between a first line, which repeats
# the job, and a last one, which tells the runner how it ended.
#   one_job.sh <command line> <job name, such as JOB, or ''> <job number>
command=$1 status=0
[[ -z $2 ]] || command=${command//"$2"/$3}
printf '# %s\n# Started on %s at %s\n' "$command" "$HOSTNAME" "$(date)"
bash -o pipefail -c "$command" </dev/null || status=$?
printf '\n# Ended (code %d) at %s\n' "$status" "$(date)"
exit $((status != 0))

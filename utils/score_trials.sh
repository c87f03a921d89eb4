#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/lib.sh"

parse_options "Score a trial list in jobs. The scores are in the list's order, as from one job.
Each job runs the given command, with its part of the trials and of the scores added to the end.

Usage: ${0##*/} [options] <trials> <scores> <program> [<argument> ...]
e.g.: ${0##*/} --nj 8 trials exp/scores ivector-mplda-score plda ark:enroll.ark ark:test.ark
$job_usage" 3 '' "$@"
trials=${args[0]} scores=${args[1]} scorer=("${args[@]:2}")
require_files "$trials"
require_programs "${scorer[0]}"
# The scorer's files may stand bare, after --option=, after ark: or scp:, or inside a pipe.
IFS=$' \t\n=:|' read -rd '' -a named <<<"${scorer[*]}" || true
require_apart "$scores" "$trials" "${scorer[@]#*[=:]}" "${named[@]}"

start_run "$(dirname -- "$scores")/log/${scores##*/}"
rm -f "$scores"
split_lines "$trials" "$run/trials"
save_command "$run/score.sh" "${scorer[@]}"
run_jobs "$nj" "$run/score" bash "$run/score.sh" "$run/trials.JOB" "$run/scores.JOB"
# Kaldi's scorer drops a trial that has no vector, and still succeeds.
due=$(join_parts "$run/trials" | wc -l)
scored=$(join_parts "$run/scores" | wc -l)
((scored == due)) || [[ " ${scorer[*]} " == *" --missing-trials=skip "* ]] ||
  die "only $scored of the $due trials in $trials were scored; see $run/score.*.log"
write_file "$scores" join_parts "$run/scores"
rm "$run"/{trials,scores}.*

#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

parse_options "Score a trial list in jobs. The scores are in the list's order, as from one job.
Each job runs the given command, with its part of the trials and of the scores added to the end.

Usage: ${0##*/} [options] <trials> <scores> <program> [<argument> ...]
e.g.: ${0##*/} --nj 8 trials exp/scores ivector-mplda-score plda ark:enroll.ark ark:test.ark
$job_usage" 3 '' "$@"
trials=${args[0]} scores=${args[1]} scorer=("${args[@]:2}")
require_count 1 nj
require_plain_paths "$scores"
require_files "$trials"
require_programs "${scorer[0]}"
[[ ! $trials -ef $scores ]] || die "the scores would replace the trials, $trials"
dir=$scores.parts

score() { "${scorer[@]}" "$dir/trials.$1" "$dir/scores.$1"; }

rm -f "$scores" "$dir"/scores.*
split_lines "$trials" "$dir/trials"
run_jobs "$nj" "$(dirname "$scores")/log/${scores##*/}" score scorer dir
# Kaldi's scorer drops a trial that has no vector, and still succeeds.
due=$(join_parts "$dir/trials" | wc -l)
scored=$(join_parts "$dir/scores" | wc -l)
((scored == due)) || [[ " ${scorer[*]} " == *" --missing-trials=skip "* ]] ||
  die "only $scored of the $due trials in $trials were scored; see $(dirname "$scores")/log"
write_file "$scores" join_parts "$dir/scores"
rm -r "$dir"

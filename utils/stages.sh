# shellcheck shell=bash source-path=SCRIPTDIR
# Numbered, resumable stages. A stage that ends well leaves exp/stages/<number>, which lists the
# options it ran with. Starting a stage removes its record and all the later ones, so a record
# proves that a stage's results are whole, and come from the results before them.

# shellcheck source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

stage_titles=() stage_functions=() stage_settings=() stage_programs=()

# define_stage NUMBER TITLE FUNCTION "OPTION VARIABLES" "PROGRAMS"
define_stage() {
  stage_titles[$1]=$2 stage_functions[$1]=$3 stage_settings[$1]=$4 stage_programs[$1]=$5
}

list_stages() {
  local number
  for number in "${!stage_titles[@]}"; do printf '  %d  %s\n' "$number" "${stage_titles[number]}"; done
}

# recall_settings FIRST: take over the options of the stages before FIRST; they cannot change now.
recall_settings() {
  local number line name value
  for ((number = 0; number < $1; number++)); do
    [[ -f exp/stages/$number ]] || continue
    while IFS= read -r line; do
      name=${line%%=*} value=${line#*=}
      [[ -z ${given[$name]-} || ${!name} == "$value" ]] ||
        die "stage $number ran with --${name//_/-} '$value'; to change that, use --stage $number"
      printf -v "$name" %s "$value"
    done <"exp/stages/$number"
  done
}

# require_stages_before FIRST
require_stages_before() {
  local next=$1
  while ((next > 0)) && [[ ! -f exp/stages/$((next - 1)) ]]; do next=$((next - 1)); done
  ((next == $1)) || die "stage $next has not finished in $PWD; start from --stage $next"
}

# require_stage_programs FIRST LAST
require_stage_programs() {
  local programs
  read -rd '' -a programs <<<"${stage_programs[*]:$1:$2 - $1 + 1}" || true
  mapfile -t programs < <(printf '%s\n' bash "${programs[@]}" | sort -u)
  require_programs "${programs[@]}"
}

print_settings() {
  local name
  for name in ${stage_settings[$1]}; do printf '%s=%s\n' "$name" "${!name}"; done
}

stage_failed() {
  say "stage $running (${stage_titles[running]}) failed; see $PWD/exp/log/stage$running.log"
  exit 1
}

# run_stages FIRST LAST
run_stages() {
  local number
  mkdir -p exp/stages exp/log
  for number in "${!stage_titles[@]}"; do
    ((number < $1)) || rm -f "exp/stages/$number" "exp/log/stage$number.log"
  done
  trap stage_failed EXIT
  for ((running = $1; running <= $2; running++)); do
    say "stage $running: ${stage_titles[running]}"
    "${stage_functions[running]}" 2>&1 | tee "exp/log/stage$running.log" >&2
    write_file "exp/stages/$running" print_settings "$running"
  done
  trap - EXIT
}

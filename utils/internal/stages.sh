# shellcheck shell=bash
# Numbered, resumable stages, from $stage to $stop_stage:
#
#   if begin_stage 5 'train the UBM'; then
#     ...
#     end_stage num_gauss ubm_iters
#   fi
#
# A stage that ends well leaves exp/stages/<number>, which lists the options it ran with. A run
# removes the records of its first stage and all later ones. So a record proves that a stage's
# results are whole, and come from the results before them.

. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

list_stages() {
  sed -n "s/^if .*begin_stage \([0-9]*\) '\(.*\)'; then$/  \1  \2/p" \
    "$0" "$utils/internal/shared_stages.sh" | sort -n
}

stage=0 stop_stage=$(list_stages | awk 'END { print $1 }')
last_stage=$stop_stage

will_run() { ((stage <= $1 && $1 <= stop_stage)); }

# Check that the stages before $stage have finished, and take over their options.
resume() {
  local next=$stage number line name value
  while ((next > 0)) && [[ ! -f exp/stages/$((next - 1)) ]]; do next=$((next - 1)); done
  ((next == stage)) || die "stage $next has not finished in $PWD; start from --stage $next"
  for ((number = 0; number < stage; number++)); do
    [[ -f exp/stages/$number ]] || continue
    while IFS= read -r line; do
      name=${line%%=*} value=${line#*=}
      [[ -z ${given[$name]-} || ${!name} == "$value" ]] ||
        die "stage $number ran with --${name//_/-} '$value'; to change that, use --stage $number"
      printf -v "$name" %s "$value"
    done <"exp/stages/$number"
  done
}

forget_later_stages() {
  local number
  for ((number = stage; number <= last_stage; number++)); do
    rm -f "exp/stages/$number" "exp/log/stage$number.log"
  done
}

# begin_stage NUMBER TITLE: is this stage to run? If so, all output also goes to its log from here.
begin_stage() {
  will_run "$1" || return 1
  running=$1 title=$2
  say "stage $running: $title"
  exec 7>&1 8>&2 &> >(tee "exp/log/stage$running.log" >&2)
  logger=$!
  trap 'close_log; say "stage $running ($title) failed; see $PWD/exp/log/stage$running.log"; exit 1' EXIT
}

close_log() {
  exec >&7 2>&8 7>&- 8>&-
  wait "$logger" 2>/dev/null || true
}

# end_stage VARIABLE...: record that the stage has finished, with these options.
end_stage() {
  local name
  for name; do printf '%s=%s\n' "$name" "${!name}"; done >"exp/stages/$running.partial"
  mv "exp/stages/$running.partial" "exp/stages/$running"
  trap - EXIT
  close_log
}

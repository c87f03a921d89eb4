# shellcheck shell=bash source-path=SCRIPTDIR
# Kaldi's job line, which both of our runners take:
#   [--option value ...] [JOB=first:last] <log> <command ...>
# Sourcing this reads "$@", and sets $first, $last, $name, $log, $options and $script.

# shellcheck source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

declare -A options=()
first=1 last=1 name=''
while (($# >= 2)); do
  if [[ $1 == --?* ]]; then
    # shellcheck disable=SC2034  # for the runners
    options[${1#--}]=$2
    shift 2
  elif [[ -z $name && $1 =~ ^([A-Za-z_][A-Za-z0-9_]*)=([0-9]+)(:([0-9]+))?$ ]]; then
    name=${BASH_REMATCH[1]}
    first=$((10#${BASH_REMATCH[2]}))
    last=$((10#${BASH_REMATCH[4]:-$first}))
    ((1 <= first && first <= last)) || die "the range $1 must rise from 1 or more"
    shift
  else
    break
  fi
done
(($# >= 2)) || die "usage: ${0##*/} [--option value ...] [JOB=1:N] <log> <command ...>"
log=$1
shift
((first == last)) || [[ $log == *"$name"* ]] || die "the jobs would share the log $log; put $name in it"

# As in Kaldi, a word without spaces is shell syntax, so that \| makes a pipe. Any other is text.
line=''
for word; do
  if [[ -z $word || $word == *[[:space:]]* ]]; then line+="${word@Q} "; else line+="$word "; fi
done

# numbered TEXT NUMBER: the text with the job's number in it.
numbered() { if [[ -n $name ]]; then printf %s "${1//"$name"/$2}"; else printf %s "$1"; fi; }

run_one() {
  local command status=0
  command=$(numbered "$line" "$1")
  printf '# %s\n# Started on %s at %s\n' "$command" "$HOSTNAME" "$(date)"
  bash -o pipefail -c "$command" </dev/null || status=$?
  printf '\n# Ended (code %d) at %s\n' "$status" "$(date)"
  return $((status != 0))
}

# Defines `run_one NUMBER` in another shell.
# shellcheck disable=SC2034
script=$(declare -p name line log && declare -f numbered run_one)

for ((job = first; job <= last; job++)); do
  path=$(numbered "$log" "$job")
  mkdir -p -- "$(dirname -- "$path")"
  rm -f -- "$path"
done

# The logs of the jobs that did not say they had succeeded, including any that were killed.
failed_logs() {
  local job path
  for ((job = first; job <= last; job++)); do
    path=$(numbered "$log" "$job")
    [[ $(grep -as '^# Ended (code' -- "$path" | tail -n 1) == '# Ended (code 0)'* ]] || echo "$path"
  done
}

# Fail, showing the first error, unless every job succeeded.
report_jobs() {
  local failed
  mapfile -t failed < <(failed_logs)
  ((${#failed[@]} > 0)) || return 0
  grep -ais -m 1 '^ERROR\|error:\|not found' -- "${failed[0]}" >&2 || true
  say "${#failed[@]} of $((last - first + 1)) jobs failed; see ${failed[0]}"
  exit 1
}

# shellcheck shell=bash disable=SC2034  # the runners read what this sets
# Kaldi's job line, which both of our runners take:
#   [option ...] [JOB=first:last] <log> <command ...>
# Sourcing this reads "$@". It sets $first, $last, $name, $log and $line, $max_jobs_run and
# $num_threads (empty unless given), and $options: the others, as --name, --name=value or -x=value.

. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

range='^([A-Za-z_][A-Za-z0-9_]*)=([0-9]+)(:([0-9]+))?$'
# As in run.pl, an option takes a value. These options of qsub and sbatch are the exceptions.
flags='-V|-cwd|--(contiguous|exclusive|get-user-env|hold|ignore-pbs|nice|no-kill|no-requeue'
flags+='|overcommit|oversubscribe|parsable|propagate|quiet|reboot|requeue|spread-job|use-min-nodes'
flags+='|verbose|wait)'
# The schedulers disagree on most short options, even on whether they take a value. A wrong guess
# would take another word for the log, and replace a file of that name. So only these are known.
short_options='-c|-l|-p|-q|-sync|-tc'

require_positive() { [[ $2 =~ ^[1-9][0-9]{0,8}$ ]] || die "$1 takes a whole number of 1 or more, not '$2'"; }

# take_option NAME VALUE
take_option() {
  case ${1//_/-} in
    --max-jobs-run | -tc) # As in run.pl, the lowest limit holds.
      require_positive "$1" "$2"
      ((${max_jobs_run:-$2} < $2)) || max_jobs_run=$2
      ;;
    --num-threads | --cpus-per-task | -c | -pe)
      require_positive "$1" "$2"
      num_threads=$2
      ;;
    -sync) ;; # The runners always wait.
    --pick) [[ $2 == all ]] || die "every job is run; --pick $2 needs Kaldi's run.pl" ;;
    *) options+=("$1=$2") ;;
  esac
}

options=() max_jobs_run='' num_threads='' first=1 last=1 name=''
while (($# >= 2)); do
  if [[ $1 == --?*=* ]]; then
    take_option "${1%%=*}" "${1#*=}"
  elif [[ $1 == -[A-Za-z][0-9]* ]]; then # An example is -c4.
    take_option "${1:0:2}" "${1:2}"
  elif [[ $1 == -pe ]]; then # An example is -pe smp 2.
    take_option "$1" "${3-}"
    shift 2
  elif [[ $1 =~ ^($flags)$ && ! $2 =~ ^(user|mcs|topo|off|-?[0-9]+)$ ]]; then # --nice 10 has a value.
    options+=("$1")
  elif [[ $1 =~ ^(--.+|$short_options)$ ]]; then
    [[ $2 != --* && $2 != JOB=* && $2 != *.log ]] || die "$1 needs a value"
    take_option "$1" "$2"
    shift
  elif [[ $1 == -* ]]; then
    die "unknown option $1; use a long name, such as --partition, or leave a space before a value"
  elif [[ -z $name && $1 =~ $range ]]; then
    name=${BASH_REMATCH[1]}
    first=$((10#${BASH_REMATCH[2]}))
    last=$((10#${BASH_REMATCH[4]:-$first}))
    ((1 <= first && first <= last)) || die "the range $1 must rise from 1 or more"
  else
    break
  fi
  shift
done
(($# >= 2)) || die "usage: ${0##*/} [option ...] [JOB=1:N] <log> <command ...>"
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

# `bash "${one_job[@]}" NUMBER` runs a job.
one_job=("$utils/internal/one_job.sh" "$line" "$name")

clear_logs() {
  local job path
  for ((job = first; job <= last; job++)); do
    path=$(numbered "$log" "$job")
    mkdir -p -- "$(dirname -- "$path")"
    rm -f -- "$path"
  done
}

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
  grep -ais -m 1 '^ERROR\|^[^#]*\(error:\|not found\)' -- "${failed[0]}" >&2 || true
  say "${#failed[@]} of $((last - first + 1)) jobs failed; see ${failed[0]}"
  exit 1
}

# shellcheck shell=bash
# What every step shares: errors, options, checks and jobs. Source it; it needs bash 4.4.

set -euo pipefail
shopt -s inherit_errexit nullglob
export LC_ALL=C
utils=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

# Defaults of the options that all steps take.
nj=4
cmd=$utils/run_local.sh
# shellcheck disable=SC2034  # for the usage text of the steps
job_usage="  --nj N                   Number of jobs ($nj)
  --cmd COMMAND            What runs them, such as run_slurm.sh or queue.pl (run_local.sh)"

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  printf 'ERROR (%s) %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# parse_options USAGE MIN MAX "$@"
# Each `--some-name value` that USAGE lists sets $some_name, and is noted in $given. From MIN to
# MAX (if not empty) positionals must follow; they are left in $args.
parse_options() {
  local _usage=$1 _min=$2 _max=$3 _option _name
  shift 3
  declare -gA given=()
  while [[ ${1-} == --* || ${1-} == -h ]]; do
    if [[ $1 == --help || $1 == -h ]]; then
      printf '%s\n' "$_usage"
      exit 0
    fi
    [[ $1 != *=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
    _option=${1//_/-}
    [[ $_usage == *$'\n'"  $_option "* ]] || die "unknown option $1; --help lists them"
    [[ $# -ge 2 && $2 != --* ]] || die "$1 needs a value"
    [[ $2 != *$'\n'* ]] || die "the value of $1 holds a line break"
    _name=${_option#--}
    _name=${_name//-/_}
    printf -v "$_name" %s "$2"
    # shellcheck disable=SC2034
    given[$_name]=1
    shift 2
  done
  if (($# < _min || $# > ${_max:-$#})); then
    printf '%s\n' "$_usage" >&2
    die "expected ${_max:+exactly }$_min arguments after the options, got $#"
  fi
  # shellcheck disable=SC2034
  args=("$@")
}

# require_count MIN VARIABLE...: each holds a whole number of MIN or more.
require_count() {
  local _name
  for _name in "${@:2}"; do
    if ! [[ ${!_name} =~ ^(0|[1-9][0-9]{0,8})$ ]] || ((${!_name} < $1)); then
      die "--${_name//_/-} must be a whole number of $1 or more, not '${!_name}'"
    fi
  done
}

# require_words VARIABLE PATTERN WHAT: rewrite a list as distinct lower-case words, and check them.
require_words() {
  local word words kept=''
  read -ra words <<<"${!1//,/ }"
  for word in "${words[@],,}"; do
    [[ $word =~ ^($2)$ ]] || die "--${1//_/-} takes $3, not '$word'"
    [[ "$kept " == *" $word "* ]] || kept+=" $word"
  done
  [[ -n $kept ]] || die "--${1//_/-} is empty; it takes $3"
  printf -v "$1" %s "${kept# }"
}

require_files() {
  local file
  for file; do
    [[ -f $file && -s $file ]] || die "$file is missing or empty"
  done
}

require_programs() {
  local program missing=()
  for program; do
    command -v -- "$program" >/dev/null || missing+=("$program")
  done
  ((${#missing[@]} == 0)) ||
    die "not on PATH: ${missing[*]}. Install kaldi_mplda and Kaldi, or set KALDI_ROOT in path.sh"
}

# Kaldi's job runners and table names pass these paths on unquoted.
require_plain_paths() {
  local path
  for path; do
    [[ $path =~ ^[A-Za-z0-9_./+@][-A-Za-z0-9_./+@]*$ && $path != *JOB* ]] ||
      die "Kaldi's job runners cannot take the path '$path': use letters, digits and -_./+@," \
        "without the word JOB. A relative path or a symbolic link will do"
  done
}

# require_apart OUTPUT INPUT...: the output is none of the inputs, under any name.
require_apart() {
  local input
  for input in "${@:2}"; do
    [[ ! $1 -ef $input ]] || die "writing $1 would replace the input $input"
  done
}

# Leaves the words of $cmd in $runner.
require_runner() {
  if [[ -f $cmd ]]; then runner=("$cmd"); else read -ra runner <<<"$cmd"; fi
  command -v -- "${runner[0]-}" >/dev/null || die "--cmd: '${runner[0]-}' is not on PATH"
}

# The lines of files as Kaldi wants them: no byte-order mark, carriage return or blank line.
clean_lines() {
  local file
  for file; do
    awk 'NR == 1 { sub(/^\357\273\277/, "") } { sub(/[ \t\r]+$/, "") } NF' <"$file"
  done
}

# select_keys KEYS TABLE: the lines of TABLE whose first word starts a line of KEYS.
select_keys() {
  clean_lines "$2" |
    awk 'FILENAME == ARGV[1] { wanted[$1]; next } $1 in wanted' <(clean_lines "$1") -
}

# require_keys KEYS TABLE WHAT: fail unless TABLE has a line for each of KEYS.
require_keys() {
  local missing
  missing=$(awk 'FILENAME == ARGV[1] { found[$1]; next }
    !($1 in found) && ++n <= 3 { list = list " " $1 }
    END { if (n) print n " utterances:" list (n > 3 ? " ..." : "") }' \
    <(clean_lines "$2") <(clean_lines "$1"))
  [[ -z $missing ]] || die "$1: no $3 for $missing"
}

# start_run DIR: make the first of DIR/run1, DIR/run2, ... that is free, and leave it in $run.
# A step keeps its archives, lists and logs there. So it never touches what an earlier run wrote,
# to which any number of scp files may point, nor what another run is writing now.
start_run() {
  local number=1
  require_count 1 nj
  require_plain_paths "$1"
  require_runner
  mkdir -p -- "$1"
  until run=$1/run$number && mkdir -- "$run" 2>/dev/null; do
    [[ -e $run ]] || die "cannot make the folder $run"
    number=$((number + 1))
  done
}

# split_lines FILE PREFIX: cut FILE, in order, into PREFIX.1 to PREFIX.$nj. It lowers $nj to the
# number of lines.
split_lines() {
  local total
  total=$(clean_lines "$1" | wc -l)
  ((total > 0)) || die "$1 is empty"
  nj=$((nj < total ? nj : total))
  clean_lines "$1" | awk -v prefix="$2" -v nj="$nj" -v total="$total" '{
    part = prefix "." (int((NR - 1) * nj / total) + 1)
    if (part != last && last) close(last)
    print > (last = part)
  }'
}

# join_parts PREFIX: print PREFIX.1 to PREFIX.$nj.
join_parts() {
  local part
  for ((part = 1; part <= nj; part++)); do cat -- "$1.$part"; done
}

# write_file FILE COMMAND...: FILE gets the command's output, whole or not at all.
write_file() {
  "${@:2}" >"$1.partial"
  mv -- "$1.partial" "$1"
}

# run_jobs COUNT LOG_PREFIX WORD...: Kaldi's `$cmd JOB=1:COUNT LOG_PREFIX.JOB.log WORD...`.
# A failure anywhere in a pipe fails the job. Kaldi's programs crawl with a threaded BLAS, and jobs
# that run side by side keep to one thread each unless their runner grants more.
run_jobs() {
  local settings=(LC_ALL=C OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1)
  (($1 == 1)) || settings+=("OMP_NUM_THREADS=\${OMP_NUM_THREADS:-1}")
  require_runner
  mkdir -p -- "$(dirname -- "$2")"
  "${runner[@]}" "JOB=1:$1" "$2.JOB.log" set -o pipefail \; export "${settings[@]}" \; "${@:3}" ||
    die "a job failed; the logs are $2.*.log"
}

# save_command FILE WORD...: `bash FILE ARGUMENT...` will run the words and then the arguments.
# It is for words that may hold any text, which a runner would expand, split or number.
save_command() {
  local words=("${@:2}")
  mkdir -p -- "$(dirname -- "$1")"
  printf 'exec %s "$@"\n' "${words[*]@Q}" >"$1"
}

# shellcheck shell=bash disable=SC2034  # run.sh reads what this sets
# The options, checks and bookkeeping that the run.sh of egs/librispeech and egs/sre12 share.
# experiment.py describes the lists below data/ that their stages read.

. "$(dirname -- "${BASH_SOURCE[0]}")/stages.sh"
. "$(dirname -- "${BASH_SOURCE[0]}")/systems.sh"

recipe=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
work_dir=$recipe cmd=${train_cmd:-$cmd} nj=8 extractor_mem=8G
genders='male female' noise='' snrs='6 15' vectors=''
num_gauss=1024 ubm_iters=4 ivector_dim=500 extractor_iters=5
# Everything that the stages write, and so may remove.
outputs=({data,exp}/{male,female,pooled} data/noise exp/{backend,results,RESULTS,papers})

shared_usage="  --noise DIR              Noise recordings: every WAV, FLAC, Ogg or SPHERE file below DIR
  --snrs LIST              SNRs of the noisy copies, in dB ($snrs)
  --genders LIST           male, female or both, a system each; or pooled ($genders)
  --vectors DIR            Start at stage 7, from your own vectors in DIR/{train,enroll,test}
  --work-dir DIR           Where data/ and exp/ go (the recipe's folder)
  --stage N                First stage to run ($stage)
  --stop-stage N           Last stage to run ($stop_stage)
  --nj N                   Number of jobs ($nj)
  --cmd COMMAND            What runs them (train_cmd in cmd.sh)
  --extractor-mem SIZE     Memory that jobs ask for in stages 5 and 6 ($extractor_mem)
  --num-gauss N            Gaussians in the UBM ($num_gauss)
  --ubm-iters N            Its passes over all the frames ($ubm_iters)
  --ivector-dim N          Total-variability factors ($ivector_dim)
  --extractor-iters N      Their EM iterations ($extractor_iters)
  --systems LIST           Back ends to compare ($systems)
  --lda-dim N              LDA size of all but default; capped by the data ($lda_dim)
  --num-components N       K of hard, soft and fast ($num_components)
  --snr-thresholds LIST    Limits of the hard decision, such as 12,25 (from the training SNRs)

Stages:
$(list_stages)"

check_shared_options() {
  local number='-?[0-9]+(\.[0-9]+)?' limits
  require_count 0 stage stop_stage ubm_iters
  require_count 1 nj ivector_dim extractor_iters lda_dim num_components
  require_count 2 num_gauss
  require_words genders 'male|female|pooled' 'male, female or pooled'
  [[ $genders == pooled || $genders != *pooled* ]] || die "--genders pooled stands alone"
  require_words snrs "$number" 'numbers in dB'
  require_words systems "${all_systems// /|}" "some of: $all_systems"
  limits=${snr_thresholds//[^,]/},
  [[ -z $snr_thresholds ]] ||
    [[ $snr_thresholds =~ ^$number(,$number)*$ && ${#limits} == $((num_components - 1)) ]] ||
    die "--snr-thresholds takes $((num_components - 1)) numbers with commas between, such as 12,25"
  [[ $extractor_mem =~ ^[0-9]+[MG]$ ]] || die "--extractor-mem takes a size such as 8G or 500M"
  if [[ -n $vectors ]]; then
    require_folder vectors 'your vectors'
    stage=$((stage > 7 ? stage : 7))
  fi
  ((stage <= stop_stage && stop_stage <= last_stage)) ||
    die "there are no stages from $stage to $stop_stage; they run from 0 to $last_stage"
}

# require_folder VARIABLE WHAT
require_folder() {
  [[ -n ${!1} ]] || die "give --${1//_/-} DIR, $2; $recipe/README.md says where to get it"
  [[ -d ${!1} ]] || die "--${1//_/-}: ${!1} is not a folder"
}

# start_recipe VARIABLE...: move to the working folder, and check that the stages can run there.
# The variables are the recipe's own options that hold paths.
start_recipe() {
  local name output removed=("${outputs[@]}")
  origin=$PWD
  for name in "$@" noise vectors work_dir; do
    [[ -z ${!name} ]] || printf -v "$name" %s "$(realpath -m -- "${!name}")"
  done
  enter_work_dir
  will_run 0 || removed=(exp/{backend,results,papers})
  for name in "$@" noise vectors; do
    for output in "${removed[@]}"; do
      [[ ${!name}/ != "$(realpath -m "$output")"/* ]] ||
        die "--${name//_/-} must not be in $output, which the recipe rewrites"
    done
  done
  if [[ -z $vectors ]] || ((stage > 7)); then resume; fi
  check_programs
  forget_later_stages
  rm -rf exp/papers
  ((stage > 9)) || rm -rf exp/results exp/RESULTS
}

enter_work_dir() {
  local path
  mkdir -p -- "$work_dir" && cd -- "$work_dir" || exit 1
  if [[ -f exp/stages/recipe ]]; then
    [[ $(<exp/stages/recipe) == "${recipe##*/}" ]] ||
      die "$PWD belongs to the $(<exp/stages/recipe) recipe; choose another --work-dir"
  else
    for path in "${outputs[@]}"; do
      [[ ! -e $path ]] || die "$PWD/$path is not from this recipe; choose another --work-dir"
    done
  fi
  mkdir -p exp/stages exp/log
  echo "${recipe##*/}" >exp/stages/recipe
  # Not every system or file system has locks; only a lock that is held stops us.
  exec 9>exp/stages/lock
  flock --nonblock --conflict-exit-code 75 9 2>/dev/null || (($? != 75)) ||
    die "another run is at work in $PWD"
  # Kaldi's queue.pl and slurm.pl look for these two in the working folder.
  [[ -e path.sh ]] || echo ". ${recipe@Q}/path.sh" >path.sh
  [[ -e conf ]] || ln -sfn -- "$recipe/conf" conf
}

check_programs() {
  local programs=(compute-snr wav-add-noise ivector-mplda-{train,score,eval})
  ! will_run 4 || programs+=(compute-mfcc-feats compute-vad add-deltas select-voiced-frames
    apply-cmvn-sliding copy-feats)
  ! will_run 5 || programs+=(gmm-global-{init-from-feats,acc-stats,sum-accs,est,to-fgmm,get-post}
    ivector-extractor-{init,acc-stats,sum-accs,est})
  ! will_run 6 || programs+=(ivector-extract)
  if [[ $systems == *kaldi* ]] && (will_run 7 || will_run 8); then
    programs+=(ivector-{mean,subtract-global-mean,transform,normalize-length}
      ivector-{compute-lda,compute-plda,plda-scoring})
  fi
  require_runner
  [[ ${runner[0]} != *run_slurm.sh ]] || programs+=(sbatch)
  require_programs "${programs[@]}"
  python3 -c 'import kaldi_mplda' 2>/dev/null ||
    die "the python3 on PATH cannot import kaldi_mplda; activate its environment, or edit path.sh"
}

# run_python SCRIPT ARGUMENT...: run a script that imports the modules of this folder.
run_python() { PYTHONPATH=$utils/internal${PYTHONPATH:+:$PYTHONPATH} python3 -B "$@"; }

# make_noisy_copies GENDER: run add_noise.sh for each noise set and SNR that stage 0 asked for,
# and list the originals and the copies together in data/GENDER/all. The protocols get their
# durations, which decoding has measured.
make_noisy_copies() {
  local data=data/$1 name snr suffix
  write_file "$data/clean/utt2dur" sort /dev/null "exp/$1"/audio/run1/utt2dur.*
  while read -r -u 3 name snr suffix; do
    "$utils/add_noise.sh" --nj "$nj" --cmd "$cmd" --snr "$snr" --suffix "$suffix" \
      --utt-list "$data/mix/$name$suffix" "$data/clean" "data/noise/$name.scp" \
      "$data/noisy/$name$suffix" "exp/$1/noisy/$name$suffix"
  done 3<"$data/mixes"
  write_file "$data/all/wav.scp" sort "$data/clean/wav.scp" "$data"/noisy/*/wav.scp
  write_file "$data/all/utt2dur" sort "$data/clean/utt2dur" "$data"/noisy/*/utt2dur
  share_out "$1" "$data/all/utt2dur"
}

# share_out GENDER TABLE...: give each protocol's train, enroll and test their lines of the tables.
share_out() {
  local folder table
  for folder in "data/$1"/protocols/*/{train,enroll,test}; do
    for table in "${@:2}"; do
      select_keys "$folder/utt2spk" "$table" >"$folder/${table##*/}"
    done
  done
}

# Copy the data folders of --vectors to exp/backend/data. The paths in their scp files start from
# where run.sh was called.
import_vectors() {
  (cd -- "$origin" && run_python "$utils/internal/import_vectors.py" --genders="$genders" \
    "$vectors" "$work_dir" exp/backend/data)
}

# protocols [GENDER]: the folders that hold a train, an enroll and a test.
protocols() {
  local gender
  for gender in ${1:-male female pooled}; do
    echo "${vectors:+exp/backend/}data/$gender"/protocols/*
  done
}

# shellcheck shell=bash source-path=SCRIPTDIR
# The stages that the recipes share, from decoding the audio to the table of results.
# A recipe's run.sh sources this, defines stage 0, `check_own_options` and `check_corpus`, and
# calls `run_recipe`. Stage 0 writes the lists that experiment.py describes.

# shellcheck source=stages.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/stages.sh"
# shellcheck source=systems.sh
. "$utils/systems.sh"

recipe=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
BACK_END=7 LAST=9
stage=0 stop_stage=$LAST work_dir=$recipe cmd=${train_cmd:-$cmd} nj=8 extractor_mem=8G
genders='male female' noise='' snrs='6 15' vectors=''
num_gauss=1024 ubm_iters=4 ivector_dim=500 extractor_iters=5
# Everything that the stages write, and so may remove.
outputs=({data,exp}/{male,female,pooled} data/noise exp/{backend,results,RESULTS})

shared_usage="  --noise DIR              Noise recordings: every WAV, FLAC, Ogg or SPHERE file below DIR
  --snrs LIST              SNRs of the noisy copies, in dB ($snrs)
  --genders LIST           male, female or both, a system each; or pooled ($genders)
  --vectors DIR            Start at stage $BACK_END, from your own vectors in DIR/{train,enroll,test}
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
  --snr-thresholds LIST    Limits of the hard decision, such as 12,25 (from the training SNRs)"

step() { "$utils/$1" --nj "$nj" --cmd "$cmd" "${@:2}"; }

big_step() { "$utils/$1" --nj "$nj" --cmd "$cmd --mem $extractor_mem" "${@:2}"; }

# prepare_lists SCRIPT ARGUMENT...: run a recipe's script in local/, with the shared options.
prepare_lists() {
  rm -rf "${outputs[@]}"
  PYTHONPATH=$utils${PYTHONPATH:+:$PYTHONPATH} python3 -B "$recipe/local/$1" \
    --genders="$genders" --snrs="$snrs" "${@:2}" "$noise" data
}

decode_audio() {
  local gender
  for gender in $genders; do
    rm -rf "exp/$gender/audio"
    step decode_audio.sh "data/$gender/clean" "exp/$gender/audio"
  done
}

add_noise() {
  local gender name snr suffix data copies
  for gender in $genders; do
    data=data/$gender
    rm -rf "exp/$gender/noisy" "$data/noisy"
    while read -r -u 3 name snr suffix; do
      step add_noise.sh --snr "$snr" --suffix "$suffix" --utt-list "$data/mix/$name$suffix" \
        "$data/clean" "data/noise/$name.scp" "$data/noisy/$name$suffix" \
        "exp/$gender/noisy/$name$suffix"
    done 3<"$data/mixes"
    copies=("$data"/noisy/*/wav.scp)
    write_file "$data/all/wav.scp" sort "$data/clean/wav.scp" "${copies[@]}"
  done
}

measure_snr() {
  local gender
  for gender in $genders; do step compute_snr.sh "data/$gender/all" "exp/$gender/snr"; done
}

make_features() {
  local gender
  for gender in $genders; do
    rm -rf "exp/$gender/features"
    step make_features.sh --mfcc-config "$recipe/conf/mfcc.conf" \
      --vad-config "$recipe/conf/vad.conf" "data/$gender/all" "exp/$gender/features"
  done
}

train_extractor() {
  local gender data
  for gender in $genders; do
    data=data/$gender/ubm
    rm -rf "exp/$gender"/{ubm,extractor}
    select_keys "$data/utt2spk" "data/$gender/all/feats.scp" >"$data/feats.scp"
    big_step train_ubm.sh --num-gauss "$num_gauss" --num-iters "$ubm_iters" "$data" "exp/$gender/ubm"
    big_step train_extractor.sh --ivector-dim "$ivector_dim" --num-iters "$extractor_iters" \
      "exp/$gender/ubm" "$data" "exp/$gender/extractor"
  done
}

extract_ivectors() {
  local gender folder table
  for gender in $genders; do
    rm -rf "exp/$gender/ivectors"
    big_step extract_ivectors.sh "exp/$gender/extractor" "data/$gender/all" "exp/$gender/ivectors"
    for folder in "data/$gender"/protocols/*/{train,enroll,test}; do
      for table in "data/$gender"/all/{wav.scp,utt2snr} "exp/$gender/ivectors/ivector.scp"; do
        select_keys "$folder/utt2spk" "$table" >"$folder/${table##*/}"
      done
    done
  done
}

# each_protocol FUNCTION: call it with the gender, the data folder and the folder of the models.
each_protocol() {
  local root=data gender data
  [[ -z $vectors ]] || root=exp/backend/data
  for gender in male female pooled; do
    for data in "$root/$gender"/protocols/*; do
      "$1" "$gender" "$data" "exp/backend/$gender/${data##*/}"
    done
  done
}

train_protocol() {
  local system model
  for system in $systems; do
    model=$(model_of "$system")
    [[ -f $3/$model/model ]] || train_model "$model" "$2" "$3"
  done
}

train_back_ends() {
  local work=$PWD
  rm -rf exp/backend
  # The paths in the user's scp files start from where run.sh was called.
  [[ -z $vectors ]] || (cd -- "$origin" && python3 -B "$utils/import_vectors.py" \
    --genders="$genders" "$vectors" "$work" exp/backend/data)
  each_protocol train_protocol
}

score_protocol() {
  local system
  awk '!seen[$1, $2]++ { print $1, $2 }' "$2"/test/trials_* >"$3/trials"
  for system in $systems; do score_system "$system" "$2" "$3"; done
}

score() { each_protocol score_protocol; }

evaluate() {
  ivector-mplda-eval --names="$names" --test-utt2snr="ark:$data/test/utt2snr" --missing-snr=skip \
    --utt2spk="ark:$data/test/utt2true_spk" --json="$dir/results.json" --det-plot="$dir/det.pdf" \
    --snr-plot="$dir/eer_by_snr.pdf" "$trials" "${scores[@]}" >"$dir/table.txt"
}

evaluate_protocol() {
  local data=$2 names=${systems// /,} scores=() system trials dir
  for system in $systems; do scores+=("$3/$system/scores"); done
  for trials in "$data"/test/trials_*; do
    dir=exp/results/$1/${trials##*/trials_}
    run_jobs 1 "$dir/log/evaluate" evaluate data dir names trials scores
  done
}

report() {
  each_protocol evaluate_protocol
  python3 -B "$utils/summarise.py" --print-args=false exp/RESULTS exp/results/*/*/results.json
}

define_stage 1 'decode the audio' decode_audio '' ''
define_stage 2 'make noisy copies' add_noise '' wav-add-noise
define_stage 3 'measure the SNR' measure_snr '' compute-snr
define_stage 4 'compute features' make_features '' \
  'compute-mfcc-feats compute-vad add-deltas select-voiced-frames apply-cmvn-sliding copy-feats'
define_stage 5 'train the UBM and the i-vector extractor' train_extractor \
  'num_gauss ubm_iters ivector_dim extractor_iters' \
  "$(echo gmm-global-{init-from-feats,acc-stats,sum-accs,est,to-fgmm,get-post} \
    ivector-extractor-{init,acc-stats,sum-accs,est})"
define_stage 6 'extract i-vectors' extract_ivectors '' 'gmm-global-get-post ivector-extract'
define_stage 7 'train the back ends' train_back_ends \
  'vectors systems lda_dim num_components snr_thresholds' ivector-mplda-train
define_stage 8 'score the trials' score '' ivector-mplda-score
define_stage 9 'write tables and plots' report '' ivector-mplda-eval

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

# require_folder VARIABLE WHAT
require_folder() {
  [[ -n ${!1} ]] || die "give --${1//_/-} DIR, $2; $recipe/README.md says where to get it"
  [[ -d ${!1} ]] || die "--${1//_/-}: ${!1} is not a folder"
}

check_options() {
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
  [[ -z $vectors ]] || stage=$((stage > BACK_END ? stage : BACK_END))
  ((stage <= stop_stage && stop_stage <= LAST)) ||
    die "there are no stages from $stage to $stop_stage; they run from 0 to $LAST"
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
  [[ $vectors/ != "$(pwd -P)"/exp/backend/* ]] ||
    die "--vectors must not be in exp/backend, which stage $BACK_END rewrites"
  mkdir -p exp/stages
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
  if [[ " $systems " == *' kaldi '* ]]; then
    stage_programs[7]+=$(printf ' ivector-%s' mean subtract-global-mean transform \
      normalize-length compute-lda compute-plda)
    stage_programs[8]+=' ivector-plda-scoring ivector-mean copy-vector'
  fi
  require_stage_programs "$stage" "$stop_stage"
  require_runner
  [[ ${runner[0]} != *run_slurm.sh ]] || require_programs sbatch
  python3 -c 'import kaldi_mplda' 2>/dev/null ||
    die "the python3 on PATH cannot import kaldi_mplda; activate its environment, or edit path.sh"
}

# run_recipe USAGE "VARIABLES THAT HOLD PATHS" "$@"
run_recipe() {
  local name
  parse_options "$1
$shared_usage

Stages:
$(list_stages)" 0 0 "${@:3}"
  check_options
  check_own_options
  origin=$PWD
  for name in $2 noise vectors work_dir; do
    [[ -z ${!name} ]] || printf -v "$name" %s "$(realpath -m -- "${!name}")"
  done
  if [[ -n $vectors ]]; then
    require_folder vectors 'your vectors'
  elif ((stage == 0)); then
    check_corpus
    require_folder noise 'a folder of noise recordings'
  fi
  enter_work_dir
  if [[ -z $vectors ]] || ((stage > BACK_END)); then
    require_stages_before "$stage"
    recall_settings "$stage"
  fi
  check_programs
  rm -rf exp/results exp/RESULTS
  run_stages "$stage" "$stop_stage"
  ((stop_stage < LAST)) || cat exp/RESULTS
}

#!/usr/bin/env bash
# Check that jobs split over Slurm give the results of one local job, and that a failed job fails
# its stage. It uses the Slurm that sbatch reaches; with_slurm.sh provides a private one.
. "$(dirname -- "${BASH_SOURCE[0]}")/../../utils/internal/lib.sh"

nj=3 cmd=$utils/run_slurm.sh
parse_options "Usage: ${0##*/} [options] <finished-run> <new-dir>
<finished-run> is the --work-dir of a small egs/librispeech run with --genders pooled.
It is copied to <new-dir>, which the nodes must be able to see.
  --nj N                   Number of jobs ($nj)
  --cmd COMMAND            What runs them (run_slurm.sh)" 2 2 "$@"
require_files "${args[0]}/exp/backend/pooled/read/default/model"
[[ ! -e ${args[1]} ]] || die "${args[1]} exists already"
cp -a -- "${args[0]}" "${args[1]}"
cd -- "${args[1]}" || exit 1
protocol=data/pooled/protocols/read
enroll=$protocol/enroll

# from_audio_to_scores DIR OPTION...: noise, SNR, features, extraction and scoring of the tests.
from_audio_to_scores() {
  local dir=$1 options=("${@:2}")
  "$utils/add_noise.sh" "${options[@]}" --snr 6 --suffix -snr6 \
    --utt-list data/pooled/mix/test-snr6 data/pooled/clean data/noise/test.scp "$dir" "$dir/noise"
  "$utils/compute_snr.sh" "${options[@]}" "$dir" "$dir/snr"
  "$utils/make_features.sh" "${options[@]}" "$dir" "$dir/features"
  "$utils/extract_ivectors.sh" "${options[@]}" exp/pooled/extractor "$dir" "$dir/ivectors"
  grep -e '-snr6 ' "$protocol/test/trials_noisy" >"$dir/trials"
  "$utils/score_trials.sh" "${options[@]}" "$dir/trials" "$dir/scores" ivector-mplda-score \
    --missing-snr=prior --enroll-spk2utt="ark:$enroll/spk2utt" \
    --enroll-utt2uniq="ark:$enroll/utt2uniq" --enroll-utt2snr="ark:$enroll/utt2snr" \
    --test-utt2snr="ark:$dir/utt2snr" exp/backend/pooled/read/default/model \
    "scp:$enroll/ivector.scp" "scp:$dir/ivectors/ivector.scp"
}

from_audio_to_scores one --nj 1 --cmd "$utils/run_local.sh"
from_audio_to_scores split --nj "$nj" --cmd "$cmd"
require_files "split/log/scores/run1/score.$nj.log"
cmp one/utt2noise split/utt2noise
cmp one/utt2snr split/utt2snr
cmp <(cut -d ' ' -f 1,2 one/trials) <(cut -d ' ' -f 1,2 split/scores)
# Scores are products in single precision, whose rounding depends on what is scored together.
paste one/scores split/scores | awk -v nj="$nj" '
  { gap = $3 > $6 ? $3 - $6 : $6 - $3; if (gap > largest) largest = gap }
  $1 != $4 || $2 != $5 { misplaced++ }
  END {
    printf "%d trials in %d jobs: %d out of order, largest difference %g\n", NR, nj, misplaced, largest
    exit misplaced || largest > 1e-3
  }' || die "split jobs do not give the scores of one job"

echo 'zzz no/such/file.wav' >>data/pooled/all/wav.scp
if "$utils/../egs/librispeech/run.sh" --work-dir . --stage 3 --nj "$nj" --cmd "$cmd" 2>failure.log; then
  die "a job failed, but the recipe succeeded"
fi
for expected in "1 of $nj jobs failed; see exp/pooled/snr/run1/log/compute_snr.$nj.log" 'stage 3 .* failed'; do
  grep -q "$expected" failure.log || die "$PWD/failure.log does not say '$expected'"
done
[[ ! -e data/pooled/all/utt2snr && ! -e exp/stages/3 && ! -e exp/log/stage4.log ]] ||
  die "the failed stage left results, or the run went on"
echo "a failed job failed its stage"

#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/lib.sh"

mfcc_config=conf/mfcc.conf vad_config=conf/vad.conf
parse_options "Write a data folder's feats.scp, ready for the UBM: MFCCs with two derivatives, of
the speech frames only, normalised in mean and variance over 3 seconds.

Usage: ${0##*/} [options] <data-dir> <feature-dir>
$job_usage
  --mfcc-config FILE       Options of compute-mfcc-feats ($mfcc_config)
  --vad-config FILE        Options of compute-vad ($vad_config)" 2 2 "$@"
data=${args[0]} dir=${args[1]}
require_files "$data/wav.scp" "$mfcc_config" "$vad_config"
[[ ! -f $data/segments ]] || die "$data has segments; cut them with decode_audio.sh first"

start_run "$dir"
rm -f "$data/feats.scp"
cp -- "$mfcc_config" "$run/mfcc.conf"
cp -- "$vad_config" "$run/vad.conf"
split_lines "$data/wav.scp" "$run/wav"
# The sed lets an utterance with no speech keep all its frames, so that its trials get a score.
# compute-vad reports failure if a job has only such utterances, but writes its decisions.
run_jobs "$nj" "$run/log/features" \
  compute-mfcc-feats --config="$run/mfcc.conf" "scp:$run/wav.JOB" "ark:$run/mfcc.JOB" \&\& \
  \( compute-vad --config="$run/vad.conf" "ark:$run/mfcc.JOB" "ark,t:$run/vad.JOB" \|\| \
  test -s "$run/vad.JOB" \) \&\& \
  sed -i '/ 1 /!s/ 0/ 1/g' "$run/vad.JOB" \&\& \
  add-deltas --delta-order=2 "ark:$run/mfcc.JOB" ark:- \| \
  select-voiced-frames ark:- "ark:$run/vad.JOB" ark:- \| \
  apply-cmvn-sliding --norm-vars=true --center=true --cmn-window=300 ark:- ark:- \| \
  copy-feats --compress=true ark:- "ark,scp:$run/feats.JOB.ark,$run/feats.scp.JOB" \&\& \
  rm "$run/mfcc.JOB" "$run/vad.JOB"
require_keys "$data/wav.scp" <(join_parts "$run/feats.scp") "features (see $run/log)"
write_file "$data/feats.scp" join_parts "$run/feats.scp"

#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

mfcc_config=conf/mfcc.conf vad_config=conf/vad.conf
parse_options "Write a data folder's feats.scp, ready for the UBM: MFCCs with two derivatives, of
the speech frames only, normalised in mean and variance over 3 seconds.

Usage: ${0##*/} [options] <data-dir> <feature-dir>
$job_usage
  --mfcc-config FILE       Options of compute-mfcc-feats ($mfcc_config)
  --vad-config FILE        Options of compute-vad ($vad_config)" 2 2 "$@"
data=${args[0]} dir=${args[1]}
require_count 1 nj
require_plain_paths "$data" "$dir"
require_files "$data/wav.scp" "$mfcc_config" "$vad_config"
[[ ! -f $data/segments ]] || die "$data has segments; cut them with extract-segments first"

features() {
  compute-mfcc-feats --config="$mfcc_config" "scp:$dir/wav.$1" "ark:$dir/mfcc.$1"
  # An utterance with no speech keeps all its frames, so that its trials still get a score.
  compute-vad --config="$vad_config" "ark:$dir/mfcc.$1" ark,t:- |
    awk '!/ 1 / { gsub(/ 0/, " 1") } 1' >"$dir/vad.$1"
  add-deltas --delta-order=2 "ark:$dir/mfcc.$1" ark:- |
    select-voiced-frames ark:- "ark:$dir/vad.$1" ark:- |
    apply-cmvn-sliding --norm-vars=true --center=true --cmn-window=300 ark:- ark:- |
    copy-feats --compress=true ark:- "ark,scp:$dir/feats.$1.ark,$dir/feats.scp.$1"
  rm "$dir/mfcc.$1" "$dir/vad.$1"
}

rm -f "$data/feats.scp"
split_lines "$data/wav.scp" "$dir/wav"
run_jobs "$nj" "$dir/log/features" features dir mfcc_config vad_config
require_keys "$data/wav.scp" <(join_parts "$dir/feats.scp") "features (see $dir/log)"
write_file "$data/feats.scp" join_parts "$dir/feats.scp"

#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR source=lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

snr='' suffix=-noisy seed=0 utt_list=''
parse_options "Make a data folder of noisy copies: wav.scp, utt2spk, spk2utt, utt2uniq and utt2noise.
A copy depends on the seed and its own key, and not on the number of jobs.

Usage: ${0##*/} [options] --snr DB <data-dir> <noise-scp> <new-data-dir> <audio-dir>
$job_usage
  --snr DB                 One value, a list to draw from (6,15), or a range (0:20)
  --suffix TEXT            What a copy adds to its original's key ($suffix)
  --seed N                 Seed of the draws ($seed)
  --utt-list FILE          Copy only the utterances in this file's first column" 4 4 "$@"
data=${args[0]} noise=${args[1]} new=${args[2]} dir=${args[3]}
require_count 1 nj
require_count 0 seed
require_plain_paths "$data" "$new" "$dir"
utt_list=${utt_list:-$data/utt2spk}
require_files "$data/wav.scp" "$data/utt2spk" "$noise" "$utt_list"
require_programs wav-add-noise
[[ -n $snr ]] || die "--snr is required"
[[ $suffix =~ ^[-A-Za-z0-9_.+]+$ ]] || die "--suffix takes letters, digits and -_.+, not '$suffix'"
[[ ! $data -ef $new ]] || die "the copies need a folder of their own, not $data"
[[ ! -f $data/segments ]] ||
  die "$data has segments, but noise is added to whole recordings; cut them with extract-segments"
require_keys "$utt_list" "$data/wav.scp" "line in $data/wav.scp"
require_keys "$utt_list" "$data/utt2spk" "line in $data/utt2spk"

# The chosen lines of a table, under the keys of the copies.
renamed() {
  select_keys "$utt_list" "$1" | awk -v suffix="$suffix" '{ sub(/[^ \t]+/, "&" suffix) } 1' | sort
}

originals() {
  if [[ -f $data/utt2uniq ]]; then
    cat "$data/utt2uniq"
  else
    clean_lines "$data/utt2spk" | awk '{ print $1, $1 }'
  fi
}

mix() {
  wav-add-noise --num-threads=1 --snr="$snr" --seed="$seed" --report="$dir/utt2noise.$1" \
    "scp:$dir/clean.$1" "scp:$dir/noise.scp" "ark,scp:$dir/wav.$1.ark,$dir/wav.scp.$1"
}

mkdir -p "$new" "$dir"
rm -f "$new"/{wav.scp,utt2snr,feats.scp,vad.scp,cmvn.scp}
write_file "$dir/noise.scp" clean_lines "$noise"
renamed "$data/wav.scp" >"$dir/clean"
renamed "$data/utt2spk" >"$new/utt2spk"
renamed <(originals) >"$new/utt2uniq"
awk '{ utts[$2] = utts[$2] " " $1 } END { for (spk in utts) print spk utts[spk] }' "$new/utt2spk" |
  sort >"$new/spk2utt"
split_lines "$dir/clean" "$dir/clean"
run_jobs "$nj" "$dir/log/add_noise" mix dir snr seed
write_file "$new/utt2noise" join_parts "$dir/utt2noise"
require_keys "$new/utt2spk" "$new/utt2noise" samples
write_file "$new/wav.scp" join_parts "$dir/wav.scp"

#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/audio.sh"

snr='' suffix=-noisy seed=0 utt_list=''
parse_options "Make a data folder of noisy copies: wav.scp, utt2spk, spk2utt, utt2uniq and utt2noise.
It carries over any utt2dur. A copy depends on the seed and its own key, not on the number of jobs.

Usage: ${0##*/} [options] --snr DB <data-dir> <noise-scp> <new-data-dir> <audio-dir>
$job_usage
  --snr DB                 One value, a list to draw from (6,15), or a range (0:20)
  --suffix TEXT            What a copy adds to its original's key ($suffix)
  --seed N                 Seed of the draws ($seed)
  --utt-list FILE          Copy only the utterances in this file's first column
$format_usage" 4 4 "$@"
data=${args[0]} noise=${args[1]} new=${args[2]} dir=${args[3]}
require_count 0 seed
require_words format 'ark|wav' 'ark or wav'
utt_list=${utt_list:-$data/utt2spk}
require_files "$data/wav.scp" "$data/utt2spk" "$noise" "$utt_list"
require_programs wav-add-noise
[[ -n $snr ]] || die "--snr is required"
[[ $snr =~ ^[-+0-9.eE,:\ ]+$ ]] || die "--snr takes dB, such as 6 or 6,15 or 0:20, not '$snr'"
[[ $suffix =~ ^[-A-Za-z0-9_.+]+$ ]] || die "--suffix takes letters, digits and -_.+, not '$suffix'"
require_folder_for_copies "$new" "$data"
require_apart "$new/wav.scp" "$noise"
[[ ! -f $data/segments ]] ||
  die "$data has segments, but noise is added to whole recordings; cut them with decode_audio.sh"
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

start_run "$dir"
clean_lines "$noise" >"$run/noise.scp"
renamed "$data/wav.scp" >"$run/clean"
renamed "$data/utt2spk" >"$run/utt2spk"
renamed <(originals) >"$run/utt2uniq"
tables=(utt2uniq)
if [[ -f $data/utt2dur ]]; then
  renamed "$data/utt2dur" >"$run/utt2dur"
  tables+=(utt2dur)
fi
split_lines "$run/clean" "$run/clean"
copies=$(wave_wspecifier "$run/clean")
run_jobs "$nj" "$run/log/add_noise" \
  wav-add-noise --snr="$snr" --seed="$seed" --report="$run/utt2noise.JOB" \
  "scp:$run/clean.JOB" "scp:$run/noise.scp" "$copies"
for table in utt2noise wav.scp; do write_file "$run/$table" join_parts "$run/$table"; done
require_keys "$run/utt2spk" "$run/utt2noise" samples
install_tables "$new" "${tables[@]}"

#!/usr/bin/env bash
. "$(dirname -- "${BASH_SOURCE[0]}")/internal/audio.sh"

snrs='6 15' seed=0 sample_rate=0 channel=-1
parse_options "Prepare unlabelled audio for adaptation: a data folder of its utterances and their noisy
copies, as 16-bit mono WAV files, with utt2uniq, utt2snr and utt2dur. Extract a vector for each.
It reads wav.scp, and segments, utt2spk and utt2uniq if they are there. Silent utterances are left out.

Usage: ${0##*/} [options] <data-dir> <noise-scp> <new-data-dir> <audio-dir>
$job_usage
  --snrs LIST              Each utterance gets a copy at each of these SNRs, in dB ($snrs)
  --seed N                 Seed for the choice of noise ($seed)
  --sample-rate HZ         Resample to this rate; 0 keeps each recording's own ($sample_rate)
  --channel N              Channel of recordings that have several, from 0" 4 4 "$@"
data=${args[0]} noise=${args[1]} new=${args[2]} dir=${args[3]}
require_count 0 seed
require_words snrs '-?[0-9]+(\.[0-9]+)?' 'numbers in dB'
require_files "$data/wav.scp" "$noise"
require_folder_for_copies "$new" "$data"
require_apart "$new/wav.scp" "$noise"
utterances=$data/wav.scp cut=()
[[ ! -f $data/segments ]] || utterances=$data/segments cut=(--segments "$data/segments")
for table in utt2spk utt2uniq; do
  [[ ! -f $data/$table ]] || require_keys "$utterances" "$data/$table" "line in $data/$table"
done
twice=$(clean_lines "$utterances" | awk -v suffixes="-snr${snrs// / -snr}" '
  BEGIN { count = split(suffixes, suffix) }
  { for (i = 0; i <= count; i++) if (seen[$1 suffix[i]]++ && !found++) print $1 suffix[i] }')
[[ -z $twice ]] || die "$utterances: two utterances or copies would have the key $twice"
jobs=(--nj "$nj" --cmd "$cmd")

# The originals: one WAV file an utterance, with its duration and SNR.
start_run "$dir"
clean=$run/clean folders=("$run/clean")
mkdir "$clean"
clean_lines "$data/wav.scp" >"$clean/source.scp"
for table in utt2spk utt2uniq; do
  if [[ -f $data/$table ]]; then
    clean_lines "$data/$table"
  else
    clean_lines "$utterances" | awk '{ print $1, $1 }'
  fi >"$clean/$table"
done
"$utils/decode_audio.sh" "${jobs[@]}" "${cut[@]}" --format wav --sample-rate "$sample_rate" \
  --channel "$channel" --utt2dur "$clean/utt2dur" "$clean" "$clean/audio"
"$utils/compute_snr.sh" "${jobs[@]}" "$clean" "$clean/snr"

# The copies of those that hold speech.
for snr in $snrs; do
  noisy=$run/snr$snr
  "$utils/add_noise.sh" "${jobs[@]}" --format wav --snr "$snr" --suffix "-snr$snr" --seed "$seed" \
    --utt-list "$clean/utt2snr" "$clean" "$noise" "$noisy" "$noisy/audio"
  "$utils/compute_snr.sh" "${jobs[@]}" "$noisy" "$noisy/snr"
  folders+=("$noisy")
done

# One folder of everything that has an SNR.
touch "$clean/utt2noise"
sort "${folders[@]/%//utt2snr}" >"$run/measured"
for table in wav.scp utt2spk utt2uniq utt2snr utt2dur utt2noise; do
  select_keys "$run/measured" <(sort "${folders[@]/%//$table}") >"$run/$table"
done
# With no labels, Kaldi calls each utterance a speaker, which keeps utt2spk sorted by both columns.
[[ -f $data/utt2spk ]] || awk '{ print $1, $1 }' "$run/measured" >"$run/utt2spk"
install_tables "$new" utt2uniq utt2snr utt2dur
say "$new has $(wc -l <"$clean/utt2snr") utterances and $(wc -l <"$run/utt2noise") noisy copies"

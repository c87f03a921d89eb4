# shellcheck shell=bash
# What the steps that read or write audio share.

. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

format=ark
# shellcheck disable=SC2034  # for the usage text of the steps
format_usage="  --format ark|wav         Kaldi archives, or a WAV file an utterance ($format)"

# split_audio DATA: share the utterances of a data folder among the jobs. Job JOB reads its part
# through $segments_option and $wav_rspecifier.
# shellcheck disable=SC2034
split_audio() {
  if [[ -f $1/segments ]]; then
    split_lines "$1/segments" "$run/part"
    segments_option=(--segments="$run/part.JOB") wav_rspecifier=scp:$1/wav.scp
  else
    split_lines "$1/wav.scp" "$run/part"
    segments_option=() wav_rspecifier=scp:$run/part.JOB
  fi
}

# run_audio_jobs VERB LOG_PREFIX TABLES WORD...: run jobs that write $run/TABLE.JOB for each of the
# TABLES. One job may say that no utterance was VERB, since its own may all be silent; not all may.
run_audio_jobs() {
  local names
  read -ra names <<<"$3"
  names=("${names[@]/#/$run/}")
  run_jobs "$nj" "$2" touch "${names[@]/%/.JOB}" \; "${@:4}" '2>&1' \| \
    tee "$run/messages.JOB" \|\| grep -aq "^ERROR.*no utterance was $1" "$run/messages.JOB"
  (($(join_parts "${names[0]}" | wc -l) > 0)) || die "no utterance could be $1; see $2.*.log"
}

# wave_wspecifier PREFIX: print where job JOB writes the audio of the keys in PREFIX.JOB.
# In either format, $run/wav.scp.JOB lists it. Files are numbered, since a key may hold any text.
wave_wspecifier() {
  local part
  if [[ $format == ark ]]; then
    echo "ark,scp:$run/wav.JOB.ark,$run/wav.scp.JOB"
    return
  fi
  for ((part = 1; part <= nj; part++)); do
    mkdir "$run/wav.$part"
    folder=$(realpath "$run/wav.$part") awk '{ print $1, ENVIRON["folder"] "/" NR ".wav" }' \
      "$1.$part" >"$run/wav.scp.$part"
  done
  echo "scp:$run/wav.scp.JOB"
}

# require_folder_for_copies NEW DATA: NEW is not DATA, and holds no data but earlier noisy copies.
require_folder_for_copies() {
  [[ ! $1 -ef $2 ]] || die "the copies need a folder of their own, not $2"
  [[ -e $1/utt2noise || ! (-e $1/wav.scp || -e $1/utt2spk) ]] ||
    die "$1 is a data folder already, and not one of noisy copies; name a new folder"
}

# install_tables NEW TABLE...: make NEW a data folder of these tables from $run, and spk2utt.
# Whatever was derived from the audio that it listed before is removed. wav.scp comes last.
install_tables() {
  local table
  awk '{ utts[$2] = utts[$2] " " $1 } END { for (spk in utts) print spk utts[spk] }' "$run/utt2spk" |
    sort >"$run/spk2utt"
  mkdir -p -- "$1"
  rm -f -- "$1"/{wav.scp,utt2snr,utt2dur,reco2dur,utt2num_frames,feats.scp,vad.scp,cmvn.scp}
  for table in utt2noise utt2spk spk2utt "${@:2}" wav.scp; do
    write_file "$1/$table" cat "$run/$table"
  done
}

# shellcheck shell=bash
# What the steps that write audio share.

. "$(dirname -- "${BASH_SOURCE[0]}")/lib.sh"

format=ark
# shellcheck disable=SC2034  # for the usage text of the steps
format_usage="  --format ark|wav         Kaldi archives, or a WAV file an utterance ($format)"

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

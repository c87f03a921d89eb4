#!/usr/bin/env bash
# Simulate speakers in noise, train one PLDA and a mixture of three, and compare their errors.
# Usage: egs/demo/run.sh [folder]. If kaldi_mplda is not installed, it goes into .venv first.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
folder=${1:-$here/exp}

for name in train enroll test trials; do
  if [[ $# -gt 0 && -e $folder/$name && ! -e $folder/simulated ]]; then
    echo "ERROR (run.sh) $folder/$name is not from the demo, which would replace it; name a new folder" >&2
    exit 1
  fi
done

if ! command -v ivector-mplda-train > /dev/null; then
  # shellcheck source=tools/venv.sh
  . "$here/../../tools/venv.sh"
  use_venv ""
fi

mkdir -p "$folder"
touch "$folder/simulated"
python3 "$here/simulate.py" "$folder"
cd "$folder"

# One component is not calibrated unless that is asked for, so ask: only K may differ.
for k in 1 3; do
  ivector-mplda-train --num-components=$k --calibrated=true --utt2snr=ark:train/utt2snr \
    ark:train/spk2utt ark:train/ivector.ark mplda$k
  ivector-mplda-score --enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr=ark:test/utt2snr \
    mplda$k ark:enroll/ivector.ark ark:test/ivector.ark trials scores$k
done

ivector-mplda-eval --names=K=1,K=3 trials scores1 scores3
echo "The two models have the same settings but for K, the number of components."
echo "These vectors are simulated; docs/results.md has real speech. The files are in $folder."

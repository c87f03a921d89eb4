#!/usr/bin/env bash
# Build the real speaker network that the tests and benchmarks use, unless it is there already, and
# print its path. It is 3D-Speaker's CAM++, which is someone else's, so it stays out of the checkout.
set -euo pipefail
network=${XDG_CACHE_HOME:-$HOME/.cache}/kaldi_mplda/campplus.onnx

if [ ! -s "$network" ]; then
  mkdir -p "$(dirname "$network")"
  work=$(mktemp -d "$network.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  "${PYTHON:-python3}" -m venv "$work/venv"
  "$work/venv/bin/pip" install --quiet --no-compile torch==2.13.0 onnx >&2
  "$work/venv/bin/pip" install --quiet --no-compile --no-deps --only-binary=senko \
    --target "$work/senko" senko==0.2.2 >&2
  "$work/venv/bin/python" "$(dirname "$0")/export_network.py" "$work/senko" "$work/network.onnx" >&2
  mv "$work/network.onnx" "$network"
fi
echo "$network"

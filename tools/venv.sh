# shellcheck shell=bash
# Source this, then call use_venv [extras]: it installs the checkout into .venv and activates it.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_venv() {
  local extras=${1:-} venv=$checkout/.venv
  local stamp=$venv/installed-${extras:-plain}
  [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
  if ! cmp -s "$checkout/pyproject.toml" "$stamp"; then
    echo "Installing kaldi_mplda into $venv" >&2
    "$venv/bin/pip" install --quiet --editable "$checkout${extras:+[$extras]}"
    cp "$checkout/pyproject.toml" "$stamp"
  fi
  export PATH=$venv/bin:$PATH
}

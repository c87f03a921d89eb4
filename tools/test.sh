#!/usr/bin/env bash
# Install what the tests need into .venv and run them. Arguments go to pytest.
set -euo pipefail
# shellcheck source=tools/venv.sh
. "$(dirname "$0")/venv.sh"

use_venv extract,test
cd "$checkout"
exec pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal "$@"

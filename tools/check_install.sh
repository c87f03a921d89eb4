#!/usr/bin/env bash
# Install as a stranger would, in clean environments outside the checkout, then train and score:
# from a git URL with the newest dependencies, and from a wheel with the oldest that we allow.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

run_demo() {
  cp -R "$checkout/egs/demo" "$1-demo"
  PATH=$work/$1/bin:$PATH "$1-demo/run.sh"
}

echo "== From a git URL"
python3 -m venv git
git/bin/pip install --quiet "git+file://$checkout"
run_demo git
# Without the extra, the commands that run a network say how to get it.
git/bin/compute-embeddings network.onnx audio ark:vectors 2> message && exit 1
grep -q "^ERROR.*pip install" message

echo "== From a wheel, with every dependency at its lower bound"
python3 -m venv wheel
wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\(.*\)",$/\1==\2/p' "$checkout/pyproject.toml" > oldest.txt
sed -n '/^extract/{s/[^"]*"\([^"]*\)>=\([^"]*\)"]\?/\1==\2\n/gp}' "$checkout/pyproject.toml" >> oldest.txt
wheel/bin/pip install --quiet --requirement oldest.txt "$(echo dist/*.whl)[extract,test]"
test -f wheel/lib/python3*/site-packages/kaldi_mplda/py.typed
run_demo wheel

# The tests, away from the source, so that they import the wheel.
mkdir tree
cp -R "$checkout"/{tests,docs,benchmarks,utils,pyproject.toml} tree
mkdir tree/egs
cp -R "$checkout/egs/papers" tree/egs
[ ! -d "$checkout/../shared" ] || ln -s "$checkout/../shared" shared
cd tree
../wheel/bin/pytest -q --disable-warnings --numprocesses=auto --maxprocesses=8 --ignore=tests/{recipes,project}

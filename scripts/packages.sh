#!/bin/sh
# Puts the pinned Python or Node packages of the linters, the checks and the benchmark in the
# build folder, and prints the folder that has them. Progress goes to standard error.
set -eu
# shellcheck source=scripts/tools.sh
. "$(dirname "$0")/tools.sh"
root=$(cd "$(dirname "$0")/.." && pwd)

case ${1:-} in
python) program=python3 bench=$root/benches/python/requirements.txt ;;
node) program=npm bench=$root/benches/node/package.json ;;
*)
    echo "usage: $0 python | node" >&2
    exit 2
    ;;
esac
if ! have "$program"; then
    say "$program is not on PATH. Install it."
    exit 1
fi

open_store packages
home=$store/$1
pins=$root/scripts/$1-packages.txt
cat "$pins" "$bench" >"$work/pins"
if ! cmp -s "$work/pins" "$home/installed"; then
    say "installing the pinned $1 packages"
    rm -rf "$home"
    if [ "$1" = python ]; then
        python3 -m venv "$home"
        "$home/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile -r "$pins" -r "$bench"
    else
        mkdir "$home"
        cp "$bench" "$home"
        (cd "$home" && xargs npm install --prefer-offline --no-package-lock --ignore-scripts --no-audit --no-fund <"$pins")
    fi >&2
    # Moved last, so an interrupted run leaves nothing that looks finished.
    mv "$work/pins" "$home/installed"
fi
echo "$home"

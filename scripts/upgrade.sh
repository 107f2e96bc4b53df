#!/bin/sh
# Builds the last release and this tree, and runs them side by side on the server NATS_SERVER_BIN.
# RELEASED_BIN names a build of the release, if you have one.
set -eu
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
RELEASE=23b808b

open_store released
if [ -z "${RELEASED_BIN:-}" ]; then
    RELEASED_BIN=$store/$RELEASE/bin/redrive
    if [ ! -x "$RELEASED_BIN" ]; then
        git archive "$RELEASE" | tar -xf - -C "$work"
        cargo install --locked --debug --path "$work" --root "$store/$RELEASE" --target-dir "$work/target"
    fi
fi
cargo build --locked --bin redrive --test it
export RELEASED_BIN
SIDECAR_BIN=$store/../debug/redrive "$(scripts/packages.sh python)/bin/python" -B examples/check/upgrade.py

#!/bin/sh
# Runs cargo on the Rust example, with the main crate's dependency versions and build folder.
set -eu
cd "$(dirname "$0")/.."
mkdir -p "${CARGO_TARGET_DIR:-target}"
CARGO_TARGET_DIR=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
export CARGO_TARGET_DIR
# cargo keeps the versions that the example needs, and drops the rest.
cp Cargo.lock examples/rust/Cargo.lock
cd examples/rust
exec cargo "$@"

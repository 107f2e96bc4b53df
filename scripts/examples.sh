#!/bin/sh
# Builds redrive and the examples, and runs examples/check on the server NATS_SERVER_BIN.
set -eu
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh

for tool in cargo go java node python3; do
    if ! have "$tool"; then
        say "$tool is not on PATH, and an example needs it. Install it."
        exit 1
    fi
done

python=$(scripts/packages.sh python)/bin/python
# With the tests' features, so that `make test` and this share one build.
cargo build --locked --bin redrive --test it
scripts/example-cargo.sh build
target=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
go build -C examples/go -buildvcs=false -o "$target/examples/go-handler" .

# Node looks for packages above the file that imports them.
express=$(scripts/packages.sh node)/express.mjs
cp examples/node/express.mjs "$express"

EXPRESS_APP=$express SIDECAR_BIN=$target/debug/redrive GO_HANDLER=$target/examples/go-handler RUST_HANDLER=$target/debug/handler \
    "$python" -B examples/check/main.py

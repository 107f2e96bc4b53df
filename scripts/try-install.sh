#!/bin/sh
# Installs redrive as a user would, outside the checkout, and runs its demo on the server NATS_SERVER_BIN.
# usage: try-install.sh archive FILE | package | git
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=scripts/tools.sh
. "$root/scripts/tools.sh"
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
cd "$away"

# Unoptimised, and with one build folder, since this tries what is packed and not how fast it is.
build=${CARGO_TARGET_DIR:-$root/target}/install
install() { cargo install --locked --debug --root "$away" --target-dir "$build" "$@"; }

case ${1:-} in
archive)
    [ "$(sha256 <"$2" | cut -d ' ' -f 1)  $(basename "$2")" = "$(cat "$2.sha256")" ] || { say "$2 does not match its checksum" && exit 1; }
    tar -xzf "$2"
    mv redrive-* bin
    [ -s bin/completions/redrive.bash ]
    if [ "$(uname -s)" = Linux ] && ldd bin/redrive 2>&1 | grep '=>'; then say "the binary is not static" && exit 1; fi
    ;;
package)
    cargo package --locked --no-verify --allow-dirty --manifest-path "$root/Cargo.toml" --target-dir "$away"
    tar -xzf package/*.crate
    install --path nats-redrive-*
    ;;
git) install --git "file://$root" nats-redrive ;;
*) say "name archive FILE, package or git" && exit 2 ;;
esac
bin/redrive demo

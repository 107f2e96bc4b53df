#!/bin/sh
# Builds an archive of the binary and its completions, with a checksum, and prints its path.
# On Linux the binary is static. It is for this machine's architecture, since it writes its own completions.
set -eu
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
profile=${1:-release}

case $(platform) in
linux-amd64) target=x86_64-unknown-linux-musl ;;
linux-arm64) target=aarch64-unknown-linux-musl ;;
darwin-amd64) target=x86_64-apple-darwin ;;
darwin-arm64) target=aarch64-apple-darwin ;;
*) say "there is no archive for this system; use \`cargo install --locked --path .\`" && exit 1 ;;
esac
if [ ! -d "$(rustc --print target-libdir --target "$target")" ]; then
    say "Rust has no target $target. Run: rustup target add $target"
    exit 1
fi
if [ "$(uname -s)" = Linux ] && ! have musl-gcc; then
    say "musl-gcc is not on PATH. Install it (Debian: musl-tools)."
    exit 1
fi
if [ "$(uname -s)" = Linux ]; then export TARGET_CC=musl-gcc; fi

open_store dist
cargo build --locked --profile "$profile" --target "$target" --bin redrive
binary=$store/../$target/$([ "$profile" = dev ] && echo debug || echo "$profile")/redrive
name=redrive-$("$binary" --version | cut -d ' ' -f 2)-$(platform)

mkdir -p "$work/$name/completions"
cp "$binary" README.md LICENSE "$work/$name"
"$binary" completions bash >"$work/$name/completions/redrive.bash"
"$binary" completions zsh >"$work/$name/completions/_redrive"
"$binary" completions fish >"$work/$name/completions/redrive.fish"
tar -czf "$store/$name.tar.gz" -C "$work" "$name"
echo "$(sha256 <"$store/$name.tar.gz" | cut -d ' ' -f 1)  $name.tar.gz" >"$store/$name.tar.gz.sha256"
echo "$store/$name.tar.gz"

# shellcheck shell=sh
# What nats-server.sh and nats-cli.sh share. They source it.

say() { echo "$(basename "$0"): $*" >&2; }
have() { command -v "$1" >/dev/null 2>&1; }

# Prints the path of the program $3, which is the value of the variable named $2.
# If that is empty, prints the path of $1 on PATH, or fails.
installed() {
    if [ -z "$3" ]; then
        command -v "$1"
        return
    fi
    if ! program=$(command -v "$3") || [ ! -f "$program" ] || [ ! -x "$program" ]; then
        say "$2 is '$3', which is not a program. Correct it or unset it."
        exit 1
    fi
    echo "$(cd "$(dirname "$program")" && pwd)/$(basename "$program")"
}

# Sets $store to the folder $1 in the build folder, and $work to one in it that goes at exit.
open_store() {
    store=${CARGO_TARGET_DIR:-$(dirname "$0")/../target}/$1
    mkdir -p "$store"
    store=$(cd "$store" && pwd)
    work=$(mktemp -d "$store/tmp.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    trap 'exit 130' INT TERM
}

# The rest are called as conditions, where `set -e` is off, so every step is checked by hand.

# Builds the Go package $1 into $work, with the flags that follow it.
from_go() {
    have go || return 1
    say "building $1 with go install (a minute or two, once)"
    package=$1
    shift
    CGO_ENABLED=0 GOBIN=$work go install -ldflags=-w "$@" "$package" >&2
}

# Prints this machine as release archives name it.
platform() {
    case $(uname -s) in
    Linux) os=linux ;;
    Darwin) os=darwin ;;
    *) return 1 ;;
    esac
    case $(uname -m) in
    x86_64 | amd64) echo "$os-amd64" ;;
    aarch64 | arm64) echo "$os-arm64" ;;
    *) return 1 ;;
    esac
}

# Puts the file $2 of the release at $1 in $work, and checks it against the release's sums.
download() {
    have curl || return 1
    say "downloading $2"
    for file in SHA256SUMS "$2"; do
        curl -fsSL --connect-timeout 15 -o "$work/$file" "$1/$file" || return 1
    done
    expected=$(awk -v file="$2" '$2 == file || $2 == "*" file { print $1 }' "$work/SHA256SUMS")
    actual=$(sha256 <"$work/$2" | cut -d ' ' -f 1)
    if [ -z "$expected" ] || [ "$expected" != "$actual" ]; then
        say "$2 does not match the release's SHA256SUMS (expected '$expected', got '$actual')"
        exit 1
    fi
}

sha256() {
    if have sha256sum; then sha256sum; else shasum -a 256; fi
}

#!/bin/sh
# Prints the path of the program $1: the one on PATH, else Debian's, unpacked from the package $2
# into the build folder. It needs no root, and starts no service. Progress goes to standard error.
set -eu
# shellcheck source=scripts/tools.sh
. "$(dirname "$0")/tools.sh"

name=${1:?usage: $0 PROGRAM [PACKAGE]}
package=${2:-$1}
if command -v "$name"; then exit 0; fi

open_store debian
if [ ! -x "$store/$name" ]; then
    if ! have apt-get || ! have dpkg-deb; then
        say "$name is not on PATH. Install it."
        exit 1
    fi
    say "unpacking Debian's $package package"
    if ! (cd "$work" && apt-get -qq download "$package") >/dev/null 2>&1; then
        # A fresh machine has no package lists, and the system's need root.
        mkdir -p "$work/lists/partial" "$work/cache"
        set -- -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
        (cd "$work" && apt-get "$@" update && apt-get "$@" download "$package") >&2
    fi
    dpkg-deb -x "$work/$package"_*.deb "$work/deb"
    mv "$work/deb/usr/bin/$name" "$store/$name"
fi
echo "$store/$name"

#!/bin/sh
# Prints the path of a nats-server, putting one in the build folder if need be.
# It needs no root. Progress goes to standard error.
set -eu
# shellcheck source=scripts/tools.sh
. "$(dirname "$0")/tools.sh"

DEFAULT=2.15.1
MODULE=github.com/nats-io/nats-server/v2
RELEASES=https://github.com/nats-io/nats-server/releases/download

usage() {
    cat <<USAGE
usage: $0 [2.9 | 2.10 | 2.11 | 2.12 | 2.15 | debian]

With no argument: NATS_SERVER_BIN, else a nats-server on PATH, else $DEFAULT,
else Debian's package. With one: that server, whatever else is installed.
"debian" is this system's package; 2.9 is that package too (Debian 12).
USAGE
}

# Each route below leaves a server at $work/nats-server. They are called as
# conditions, where `set -e` is off, so every step is checked by hand.

from_release() {
    platform=$(platform) || return 1
    name=nats-server-v$1-$platform
    download "$RELEASES/v$1" "$name.tar.gz" &&
        tar -xzf "$work/$name.tar.gz" -C "$work" && mv "$work/$name/nats-server" "$work/nats-server"
}

from_debian() {
    have apt-get && have dpkg-deb || return 1
    say "unpacking Debian's nats-server package"
    if ! (cd "$work" && apt-get -qq download nats-server) >/dev/null 2>&1; then
        # A fresh machine has no package lists, and the system's need root.
        mkdir -p "$work/lists/partial" "$work/cache" || return 1
        set -- -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
        (cd "$work" && apt-get "$@" update && apt-get "$@" download nats-server) >&2 || return 1
    fi
    dpkg-deb -x "$work"/nats-server_*.deb "$work/deb" &&
        mv "$work"/deb/usr/*bin/nats-server "$work/nats-server"
}

# Prints the path of the server named $1 (a full version, or "debian").
provide() {
    server=$store/$1/nats-server
    if [ ! -x "$server" ]; then
        if [ "$1" = debian ]; then
            from_debian || return 1
        else
            from_go "$MODULE@v$1" || from_release "$1" || return 1
        fi
        # Moved last, so an interrupted run leaves nothing that looks finished.
        mkdir -p "$store/$1" && mv "$work/nats-server" "$server" || return 1
    fi
    echo "$server"
}

give_up() {
    say "could not get nats-server $1. Install Go, or get a server from"
    say "https://github.com/nats-io/nats-server/releases and set NATS_SERVER_BIN to its path."
    exit 1
}

case ${1:-} in
"")
    if installed nats-server NATS_SERVER_BIN "${NATS_SERVER_BIN:-}"; then exit 0; fi
    wanted=any
    ;;
2.9 | debian) wanted=debian ;;
2.10 | 2.10.27) wanted=2.10.27 ;;
2.11 | 2.11.17) wanted=2.11.17 ;;
2.12 | 2.12.15) wanted=2.12.15 ;;
2.15 | "$DEFAULT") wanted=$DEFAULT ;;
-h | --help)
    usage
    exit 0
    ;;
*)
    usage >&2
    exit 2
    ;;
esac

open_store nats-server

if [ "$wanted" = any ]; then
    provide "$DEFAULT" || provide debian || give_up "$DEFAULT"
elif [ "${1:-}" = 2.9 ]; then
    server=$(provide debian) || give_up 2.9
    case $("$server" --version) in
    *v2.9.*) echo "$server" ;;
    *)
        say "this system's package is not 2.9, but $("$server" --version). Ask for 'debian' to use it."
        exit 1
        ;;
    esac
else
    provide "$wanted" || give_up "$wanted"
fi

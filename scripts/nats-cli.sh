#!/bin/sh
# Prints the path of the nats CLI: NATS_CLI_BIN, else `nats` on PATH, else a pinned
# release put in the build folder. It needs no root. Progress goes to standard error.
set -eu
# shellcheck source=scripts/tools.sh
. "$(dirname "$0")/tools.sh"

VERSION=0.5.1
PACKAGE=github.com/nats-io/natscli/nats
RELEASES=https://github.com/nats-io/natscli/releases

from_release() {
    have unzip && platform=$(platform) || return 1
    name=nats-$VERSION-$platform
    download "$RELEASES/download/v$VERSION" "$name.zip" &&
        unzip -q "$work/$name.zip" -d "$work" && mv "$work/$name/nats" "$work/nats"
}

if installed nats NATS_CLI_BIN "${NATS_CLI_BIN:-}"; then exit 0; fi

open_store nats-cli
cli=$store/$VERSION/nats
if [ ! -x "$cli" ]; then
    # Unoptimised, since it is large and the tests give it little to do.
    if ! from_go "$PACKAGE@v$VERSION" '-gcflags=github.com/...=-N -l -dwarf=false' && ! from_release; then
        say "could not get the nats CLI $VERSION. Install Go, or curl and unzip, or get it from"
        say "$RELEASES and set NATS_CLI_BIN to its path."
        exit 1
    fi
    # Moved last, so an interrupted run leaves nothing that looks finished.
    mkdir -p "$store/$VERSION"
    mv "$work/nats" "$cli"
fi
echo "$cli"

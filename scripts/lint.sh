#!/bin/sh
# Runs the linter and the type checker of each language named, or of all. A missing tool fails.
set -eu
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
open_store lint

lint_shell() {
    shellcheck=$(scripts/debian-tool.sh shellcheck)
    "$shellcheck" .ci/run scripts/*.sh examples/shell/*.sh
}

lint_python() {
    bin=$(scripts/packages.sh python)/bin
    set -- examples/python examples/check benches/python
    "$bin/ruff" check --no-cache --config scripts/ruff.toml "$@"
    "$bin/ruff" format --no-cache --config scripts/ruff.toml --diff "$@"
    "$bin/mypy" --strict --cache-dir "$store/mypy" "$@"
}

lint_node() (
    home=$(scripts/packages.sh node)
    # tsc looks for packages above each file, so it checks copies that have them there.
    ln -s "$home/node_modules" "$work/node_modules"
    echo '{"type": "module"}' >"$work/package.json"
    set -- examples/node/*.mjs benches/node/*.mjs
    if [ -d src/console/assets ]; then set -- "$@" src/console/assets/*.js; fi
    tar -cf - "$@" | tar -xf - -C "$work"
    cd "$work"
    PATH=$home/node_modules/.bin:$PATH
    echo '{}' >biome.json
    biome lint --error-on-warnings "$@"
    set -- --noEmit --allowJs --checkJs --strict --skipLibCheck --target es2023 --module nodenext
    tsc "$@" --lib es2023 --types node examples/node/*.mjs benches/node/*.mjs
    if [ -d src/console/assets ]; then
        # An empty typeRoots keeps Node's globals out of the browser's modules.
        tsc "$@" --lib es2024,dom,dom.iterable --typeRoots none src/console/assets/*.js
    fi
)

lint_go() {
    changes=$(gofmt -d examples/go) || [ -n "$changes" ]
    if [ -n "$changes" ]; then
        echo "$changes"
        exit 1
    fi
    go vet -C examples/go ./...
}

lint_java() {
    javac -Xlint:all -Werror -d "$work" examples/java/*.java
}

lint_rust() {
    cargo fmt --all --check
    scripts/example-cargo.sh fmt --check
    cargo clippy --locked --all-targets -- -D warnings
    scripts/example-cargo.sh clippy -- -D warnings
}

[ $# -gt 0 ] || set -- shell python node go java rust
for language; do
    case $language in
    shell | python | node | go | java | rust)
        say "$language"
        "lint_$language"
        ;;
    *)
        say "there is no linter for '$language'. Name shell, python, node, go, java or rust."
        exit 2
        ;;
    esac
done

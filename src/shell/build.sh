# shellcheck shell=bash
# Builds the helper at a first start. The shim runs this with: SOURCE CACHE BUILDS ENTRY

# Copies with the same content share a build, and Cargo's own lock makes two starts share it too.
set -e
PATH=$PATH:/usr/bin:/bin:~/.cargo/bin
umask 077
mkdir -p "$2"
[[ -O $2 ]] || { echo "mcpserver_core: the cache $2 belongs to another user"; exit 1; }
chmod 700 "$2"
mkdir -p "$4"
draft=$(mktemp -d "$4/draft.XXXXXX")
cp -p "$1" "$draft/mcpserver_core.rs"
build=$3/build-$(cksum <"$draft/mcpserver_core.rs" | tr ' ' -)
# In a group of its own and deaf to a closed stderr, it outlives a host that gives up.
set -m
(
    trap '' HUP PIPE
    trap 'rm -rf "$draft"' EXIT
    cd "$draft"
    if [[ ! -x $build/mcpserver_core ]]; then
        command -v cargo >/dev/null || exit 1
        echo "mcpserver_core: building the helper, once, in $build" || true
        sed -n 's|^//manifest ||p' mcpserver_core.rs | tr -d '\r' >Cargo.toml
        tr -d '\r' <mcpserver_core.rs | awk 'BEGIN { print "version = 4" } $1 == "//locked" {
            printf "[[package]]\nname = \"%s\"\nversion = \"%s\"\nchecksum = \"%s\"\n", $2, $3, $4
            print "source = \"registry+https://github.com/rust-lang/crates.io-index\""
        }' >Cargo.lock
        mkdir -p "$build"
        ln Cargo.toml Cargo.lock mcpserver_core.rs "$build" 2>/dev/null || true
        cd "$build"
        unset CARGO_BUILD_TARGET
        cargo build --release --target-dir target 2>&1 |
            while IFS= read -r line; do printf '%s\n' "$line" || true; done
        ((PIPESTATUS[0] == 0))
        cp "$(find target -type f -path '*/release/mcpserver_core')" "$draft/built"
        mv -f "$draft/built" mcpserver_core
    fi
    ln -s "$build/mcpserver_core" "$draft/link"
    mv -f "$draft/link" "$4/mcpserver_core"
    mv -f "$draft/mcpserver_core.rs" "$4/time"
) &
set +m
wait $!

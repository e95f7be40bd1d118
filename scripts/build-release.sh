#!/usr/bin/env bash
# Builds this machine's release binary, mcpserver_core-<os>-<arch>, into a
# folder (default: target/dist) and writes SHA256SUMS for all binaries there.
# On Linux it is static, so that it runs on glibc and musl systems alike.

# shellcheck source=vendor.sh
source "$(dirname "$0")/vendor.sh"

MAX_BYTES=2000000

# Static glibc takes nearly half of MAX_BYTES, so the rest is built for size, from a
# copy of the source without backtraces.
use_static_glibc() {
    project=$target_dir/static-glibc
    mkdir -p "$project"
    cp "$root"/Cargo.{toml,lock} "$project"
    cat "$root/mcpserver_core.rs" "$root/scripts/static-glibc/no-backtraces.rs" >"$project/mcpserver_core.rs"
    export CARGO_PROFILE_RELEASE_OPT_LEVEL=z
    # muldefs lets our _Unwind_Backtrace stand beside libgcc's.
    link_flags=('-Clink-arg=-Wl,-z,muldefs,--no-eh-frame-hdr'
        "-Clink-arg=-T$root/scripts/static-glibc/no-unwind-tables.ld")
}

[[ $# -le 1 && $1 != -* ]] || die 'usage: build-release.sh [OUT_DIR]'
root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-$root/target/dist}
target_dir=${CARGO_TARGET_DIR:-$root/target}
project=$root

target=$(rustc -vV | sed -n 's/^host: //p')
arch=${target%%-*}
platform=$(platform_name "$(uname -s)-$arch")

# Panic messages hold the paths of dependencies; keep the builder's home out.
flags=("--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo")
link_flags=()
if [[ $platform == linux-* ]]; then
    flags+=(-Ctarget-feature=+crt-static)
    musl=$arch-unknown-linux-musl
    if [[ -d $(rustc --print target-libdir --target "$musl") ]]; then target=$musl; else use_static_glibc; fi
fi

CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && printf '%s' "${flags[*]}") \
    cargo rustc --release --locked --bin mcpserver_core --manifest-path "$project/Cargo.toml" \
    --target "$target" --target-dir "$target_dir" -- "${link_flags[@]}"

binary=$target_dir/$target/release/mcpserver_core
bytes=$(($(wc -c <"$binary")))
((bytes <= MAX_BYTES)) || die "$binary has $bytes bytes; the limit is $MAX_BYTES"
built=$("$binary" --version)

mkdir -p -- "$out"
install -m 755 -- "$binary" "$out/mcpserver_core-$platform"
for file in "$out"/mcpserver_core-*; do
    hash=$(sha256_of "$file")
    printf '%s  %s\n' "$hash" "${file##*/}"
done >"$out/$CHECKSUMS"
printf '%s\n' "$out/mcpserver_core-$platform: $built for $target, $bytes bytes"

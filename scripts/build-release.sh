#!/usr/bin/env bash
# Builds this machine's release binary, mcpserver_core-<os>-<arch>, into a
# folder (default: target/dist) and writes SHA256SUMS for all binaries there.
# On Linux it is static, so that it runs on glibc and musl systems alike.

# shellcheck source=vendor.sh
source "$(dirname "$0")/vendor.sh"

MAX_BYTES=1500000

[[ $# -le 1 && $1 != -* ]] || die 'usage: build-release.sh [OUT_DIR]'
root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-$root/target/dist}
target_dir=${CARGO_TARGET_DIR:-$root/target}

target=$(rustc -vV | sed -n 's/^host: //p')
arch=${target%%-*}
platform=$(platform_name "$(uname -s)-$arch")

# Panic messages hold the paths of dependencies; keep the builder's home out.
flags=("--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo")
if [[ $platform == linux-* ]]; then
    flags+=(-Ctarget-feature=+crt-static)
    # musl makes the smaller binary; static glibc needs no extra target.
    musl=$arch-unknown-linux-musl
    [[ ! -d $(rustc --print target-libdir --target "$musl") ]] || target=$musl
fi

CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && printf '%s' "${flags[*]}") \
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --target "$target" --target-dir "$target_dir"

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

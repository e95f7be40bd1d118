#!/usr/bin/env bash
# Builds release binaries, named <program>-<os>-<arch>, into a folder (default:
# target/dist) and writes SHA256SUMS for all binaries there. Those for Linux are
# static, so that they run on glibc and musl systems alike. --all builds a whole
# release, the same bytes each time; without it, only this machine's helper, or
# with --http its gateway.

# shellcheck source=vendor.sh
source "$(dirname "$0")/vendor.sh"

# Plugins commit a copy of each released helper.
MAX_BYTES=2000000
USAGE='usage: build-release.sh [--all | --http] [OUT_DIR]'

root=$(cd "$(dirname "$0")/.." && pwd -P)
tools=${MCP_RELEASE_TOOLS:-$root/target/release-tools}
target_dir=${CARGO_TARGET_DIR:-$root/target}
link_flag=''

main() {
    local mode='' host
    [[ $1 != --all && $1 != --http ]] || { mode=$1 && shift; }
    [[ $# -le 1 && $1 != -* ]] || die "$USAGE"
    out=${1:-$root/target/dist}

    if [[ $mode == --all ]]; then
        use_pinned_tools || die '--all needs the pinned toolchain; run scripts/install-release-tools.sh'
        build mcpserver_core "${PLATFORMS[@]}"
        check_sizes
        build mcpserver_http linux-x86_64 linux-aarch64
    else
        host=$(platform_name "$(uname -s)-$(uname -m)")
        has_std "$(target_of "$host")" || use_pinned_tools ||
            die "Rust lacks a target; run 'rustup target add $(target_of "$host")' or scripts/install-release-tools.sh"
        if [[ $mode == --http ]]; then build mcpserver_http "$host"; else build mcpserver_core "$host"; fi
    fi
    write_checksums
}

target_of() {
    case $1 in
        linux-*) echo "${1#*-}-unknown-linux-musl" ;;
        darwin-*) echo "${1#*-}-apple-darwin" ;;
    esac
}

has_std() {
    [[ -d $(rustc --print target-libdir --target "$1") ]]
}

use_pinned_tools() {
    cmp -s "$root/scripts/release-tools.txt" "$tools/installed.txt" || return
    tools=$(cd "$tools" && pwd -P)
    # These would change the bytes.
    unset "${!CARGO_PROFILE_@}" "${!CARGO_BUILD_RUST@}" "${!RUSTC@}" CARGO_INCREMENTAL
    export PATH=$tools/rust/bin:$tools/zig/bin:$PATH CARGO_ZIGBUILD_ZIG_COMMAND=$tools/zig/ziglang/zig
    # Zig's own linker for macOS would leave the pointers to thread-local variables unaligned.
    export SDKROOT=$tools/macos-sdk CARGO_TARGET_{AARCH64,X86_64}_APPLE_DARWIN_LINKER=rust-lld
    # The linker makes a UUID from its output, before that is stripped of the paths of debug files.
    link_flag=-Clink-arg=-S
}

# build PROGRAM PLATFORM...
build() {
    local program=$1 crate=$root platform target with_std=() without_std=()
    [[ $program != mcpserver_http ]] || crate=$root/gateway
    shift
    for platform; do
        target=$(target_of "$platform")
        if has_std "$target"; then with_std+=(--target "$target"); else without_std+=(--target "$target"); fi
    done
    ((${#with_std[@]} == 0)) || run_cargo "$crate" "$link_flag" cargo build "${with_std[@]}"
    # Zig brings musl. With no features, std has no code for backtraces, which a stripped binary has no names for.
    ((${#without_std[@]} == 0)) || RUSTC_BOOTSTRAP=1 run_cargo "$crate" -Clink-self-contained=no \
        cargo-zigbuild zigbuild -Zbuild-std=std,panic_abort -Zbuild-std-features= "${without_std[@]}"
    mkdir -p -- "$out"
    for platform; do
        install -m 755 -- "$target_dir/$(target_of "$platform")/release/$program" "$out/$program-$platform"
        wc -c -- "$out/$program-$platform"
    done
}

# run_cargo CRATE_DIR RUSTC_FLAG COMMAND...
run_cargo() {
    # Panic messages hold the paths of sources. Without these, they would differ by machine.
    local flags=("--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
        "--remap-path-prefix=$(rustc --print sysroot)=rust" ${2:+"$2"})
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && printf '%s' "${flags[*]}") MACOSX_DEPLOYMENT_TARGET=11.0 \
        "${@:3}" --release --locked --manifest-path "$1/Cargo.toml" --target-dir "$target_dir"
}

check_sizes() {
    local file
    for file in "$out"/mcpserver_core-*; do
        (($(wc -c <"$file") <= MAX_BYTES)) || die "$file is over the limit of $MAX_BYTES bytes"
    done
}

write_checksums() {
    local file hash
    for file in "$out"/mcpserver_*-*; do
        hash=$(sha256_of "$file")
        printf '%s  %s\n' "$hash" "${file##*/}"
    done >"$out/$CHECKSUMS"
}

main "$@"

#!/usr/bin/env bash
# Installs the toolchain that release binaries are built with, into MCP_RELEASE_TOOLS
# (default: target/release-tools). Needs x86_64 Linux, micromamba, and Python 3 with pip.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
pins=$root/scripts/release-tools.txt
tools=${MCP_RELEASE_TOOLS:-$root/target/release-tools}
(($# == 0)) || { echo "usage: [MCP_RELEASE_TOOLS=DIR] $0" >&2; exit 2; }

# A copy of the pins, made last, marks an install as complete and current.
! cmp -s "$pins" "$tools/installed.txt" || exit 0
rm -rf -- "$tools"/{installed.txt,macos-sdk,rust,zig}
mapfile -t conda < <(sed -n 's/^conda-forge //p' "$pins")
mapfile -t pypi < <(sed -n 's/^pypi //p' "$pins")
# The lists are whole. Rust's package would otherwise bring a C compiler that nothing here uses.
micromamba create --yes --quiet --no-deps --prefix "$tools/rust" --override-channels --channel conda-forge "${conda[@]}"
python3 -m pip install --quiet --no-deps --only-binary :all: --target "$tools/zig" "${pypi[@]}"

# Rust names four libraries on macOS, and needs nothing that is not in the first.
mkdir -p "$tools/macos-sdk/usr/lib"
for library in System c m iconv; do
    ln -s ../../../zig/ziglang/lib/libc/darwin/libSystem.tbd "$tools/macos-sdk/usr/lib/lib$library.tbd"
done
cp "$pins" "$tools/installed.txt"

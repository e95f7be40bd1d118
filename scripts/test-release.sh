#!/usr/bin/env bash
# Runs the core suite on a Linux release binary, with a Bash built against musl and BusyBox's
# tools. A binary for another processor runs under qemu-user; Bash and the tools do not.
# Needs busybox and scripts/install-stand-ins.sh. Further arguments go to the suite.

# shellcheck source=vendor.sh
source "$(dirname "$0")/vendor.sh"

[[ -f $1 && $1 == *-linux-* ]] || die 'usage: test-release.sh DIR/mcpserver_core-linux-ARCH [TEST_ARGUMENT]...'
binary=$(realpath -- "$1") arch=${1##*-}
root=$(cd "$(dirname "$0")/.." && pwd)
bash=$(realpath -m -- "${MCP_TEST_STAND_INS:-$root/target/stand-ins}/musl/bin/bash")
[[ -x $bash ]] || die "there is no $bash; run scripts/install-stand-ins.sh"

# The suite is compiled with the helper's path, so every run uses the same one.
work=$root/target/tmp/test-release
rm -rf "$work"
mkdir -p "$work/bin"
busybox --install -s "$work/bin"
ln -s "$bash" "$work/bin/bash"
lacking=(release)
if [[ $arch == "$(uname -m)" ]]; then
    cp "$binary" "$work/mcpserver_core"
else
    qemu=$(command -v "qemu-$arch-static") || die "qemu-$arch-static is not on PATH"
    # A test finds the helper's process by the name of its program.
    install -D "$qemu" "$work/qemu/mcpserver_core"
    printf '#!%s\nexec %q %q "$@"\n' "$work/bin/sh" "$work/qemu/mcpserver_core" "$binary" >"$work/mcpserver_core"
    chmod +x "$work/mcpserver_core"
    lacking+=(qemu)
fi

skips=()
while read -r condition test _; do
    [[ " ${lacking[*]} " != *" $condition "* ]] || skips+=(--skip "$test")
done <"$root/tests/it/cannot-run.txt"

cd "$root"
PATH=$work/bin:$PATH MCP_TEST_HELPER=$work/mcpserver_core MCP_TEST_BASH=$bash \
    cargo test --locked --test it -- "${skips[@]}" "${@:2}"

#!/usr/bin/env bash
# Builds the helper with rustc alone. DEPS_DIR holds the .rlib files of libc,
# of serde_json (with arbitrary_precision and preserve_order) and of what they
# depend on, built by the same rustc.

# shellcheck source=vendor.sh
source "$(dirname "$0")/vendor.sh"

[[ $# == 2 && $1 != -* ]] || die 'usage: build-rustc.sh DEPS_DIR OUT_FILE'
deps=$1

# Dependencies built to abort on a panic need that; the others allow it.
command=("${RUSTC:-rustc}" "$(dirname "$0")/../mcpserver_core.rs" -o "$2" --edition 2024
    -C opt-level=3 -C panic=abort -C strip=symbols -L "dependency=$deps")

shopt -s nullglob
for crate in libc serde_json; do
    found=("$deps/lib$crate"[.]rlib "$deps/lib$crate"-*.rlib)
    ((${#found[@]} == 1)) || die "$deps must hold one .rlib of $crate, but holds ${#found[@]}"
    command+=(--extern "$crate=${found[0]}")
done

# Dependencies built for link-time optimisation need it, and others refuse it.
# Any other error comes again on the second try.
"${command[@]}" -C lto 2>/dev/null || "${command[@]}"

#!/usr/bin/env bash
# Installs what stands in for other systems in tests, into MCP_TEST_STAND_INS (default:
# target/stand-ins). Needs Debian, root, pip, and the packages that .ci/run names.
set -euo pipefail

folder=${MCP_TEST_STAND_INS:-$(dirname "$0")/../target/stand-ins}
(($# == 0)) || { echo "usage: [MCP_TEST_STAND_INS=DIR] $0" >&2; exit 2; }
mkdir -p -- "$folder"
cd -- "$folder"

# install_once NAME: runs make_NAME in the empty folder NAME, unless that has been done.
install_once() {
    [[ ! -e $1/installed ]] || return 0
    rm -rf "$1"
    mkdir "$1"
    (
        cd "$1"
        "make_$1"
    )
    touch "$1/installed"
}

# Bash on musl's own allocator and loader, as Alpine has it.
make_musl() {
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/source/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$PWD/source/lists" -o "Dir::Cache=$PWD/source" -o APT::Sandbox::User=root)
    mkdir -p bin source/lists/partial
    cd source
    echo "deb-src $(debian_mirror) $(debian_release) main" >sources.list
    "${apt[@]}" update
    "${apt[@]}" source bash >log
    (cd bash-*/ && CC=musl-gcc ./configure --without-bash-malloc --disable-nls && make -j2 bash) >log 2>&1 ||
        { tail log >&2; return 1; }
    install -s bash-*/bash ../bin
    cd ..
    rm -rf source
}

# Debian's essential packages and apt, which is what its slim image holds.
make_debian() {
    mmdebstrap --quiet --variant=minbase --mode=root "$(debian_release)" root.tar "$(debian_mirror)"
}

# What Alpine is made of: musl, BusyBox, and the Bash above as a package for a stand-in apk.
make_alpine() {
    mkdir -p root/{bin,etc,lib,packages,usr/local/bin}
    mkdir -m 1777 root/tmp
    cp -L "/lib/ld-musl-$(uname -m).so.1" root/lib
    cp "$(command -v busybox)" root/bin
    chroot root /bin/busybox --install -s /bin
    cp ../musl/bin/bash root/packages
    tar -C root -cf root.tar .
    rm -rf root
}

# Zig 0.9.1 is from the time of macOS 12, and lists what libSystem exports in 10.15 and in 11.
make_macos() {
    python3 -m pip install --quiet --no-compile --target zig ziglang==0.9.1
    mv zig/ziglang/lib/libc/darwin/libSystem.{10,11}.tbd .
    rm -rf zig
}

debian_release() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

debian_mirror() {
    # shellcheck disable=SC2016 # The format is apt's.
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $(debian_release)" | sed -n 1p
}

install_once musl
install_once alpine
install_once debian
install_once macos

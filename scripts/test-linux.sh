#!/usr/bin/env bash
# Runs the core suite in the Debian and Alpine images, or in the one named.
# BASE_IMAGE_DEBIAN and BASE_IMAGE_ALPINE replace their base images.

# shellcheck source=vendor.sh
source "$(dirname "$0")/vendor.sh"
cd "$(dirname "$0")/.."

case $* in
    '') distros=(debian alpine) ;;
    debian | alpine) distros=("$1") ;;
    *) die 'usage: test-linux.sh [debian|alpine]' ;;
esac
command -v docker >/dev/null || die 'docker is not on PATH; "cargo test" runs the suite without it'

run_suite() {
    local image=mcpserver_core-test:$1 base
    case $1 in
        debian) base=$BASE_IMAGE_DEBIAN ;;
        alpine) base=$BASE_IMAGE_ALPINE ;;
    esac
    docker build --file "scripts/docker/$1.Dockerfile" --target test --tag "$image" \
        ${base:+--build-arg "BASE_IMAGE=$base"} . &&
        # The suite orphans processes on purpose; --init reaps them.
        docker run --rm --init "$image"
}

failed=()
for distro in "${distros[@]}"; do
    run_suite "$distro" || failed+=("$distro")
done
((${#failed[@]} == 0)) || die "failed on ${failed[*]}"
echo "Passed on ${distros[*]}."

name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  macos:
    uses: ./.github/workflows/macos.yml

  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - name: Check that the lock is fresh and names this tag
        run: |
          scripts/update-lock.sh --check
          grep -Fx "version=$GITHUB_REF_NAME" .mcp-sdk.lock
      - run: scripts/test-linux.sh

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v3
      - run: scripts/install-release-tools.sh
      - run: scripts/build-release.sh --all dist
      - uses: actions/upload-artifact@v6
        with:
          name: dist
          path: dist

  # All were built on one machine. Nothing is published until each helper has served on its own kind.
  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: shim
      - run: |
          chmod +x shim/mcpserver_core-*
          test "$(/bin/bash docs/examples/hello.sh call greet --name Ada)" = 'Hello, Ada'
          /bin/bash docs/examples/hello.sh self-test
          test ! -e ~/.cache/mcpserver_core

  publish:
    needs: [macos, linux, try]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist
      - name: Publish the binaries with their checksums
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum --check SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes SHA256SUMS mcpserver_*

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
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - if: runner.os == 'Linux'
        run: rustup target add "$(uname -m)-unknown-linux-musl"
      - run: scripts/build-release.sh dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    needs: [macos, linux, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
      - name: Publish the binaries with their builders' checksums
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          cat ./*/SHA256SUMS >SHA256SUMS
          mv ./*/mcpserver_core-* .
          sha256sum --check SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes SHA256SUMS mcpserver_core-*

# Copy to .github/workflows/. It expects vendor.sh in scripts/.
name: Vendored mcpserver_core

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  revendor:
    # The lock decides, since a branch of grouped updates can have any name.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions:
      contents: write
    outputs:
      commit: ${{ steps.push.outputs.commit }}
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.head_ref }}
          # After a push with GITHUB_TOKEN, the pull request's runs await approval.
          # To start them at once, store a token that may push as VENDOR_PUSH_TOKEN.
          token: ${{ secrets.VENDOR_PUSH_TOKEN || github.token }}
      - name: Vendor the version in the lock, if that is new
        id: push
        run: |
          tag() { sed -n "s/^$1=\([^[:space:]]*\).*/\1/p" .mcp-sdk.lock; }
          [ "$(tag version)" != "$(tag resolved)" ] || exit 0
          scripts/vendor.sh
          git add --all
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          git commit --message 'Vendor mcpserver_core'
          git push
          echo "commit=$(git rev-parse HEAD)" >>"$GITHUB_OUTPUT"

  # Runs on every build. After a re-vendor it checks the commit just pushed.
  check:
    needs: revendor
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ needs.revendor.outputs.commit }}
      - run: scripts/vendor.sh --check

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
    if: >-
      startsWith(github.head_ref, 'renovate/mcpserver_core') &&
      github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions:
      contents: write
    outputs:
      commit: ${{ steps.push.outputs.commit }}
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.head_ref }}
          # A push with GITHUB_TOKEN starts no new checks. If your branch rules
          # require some, store a token that may push as VENDOR_PUSH_TOKEN.
          token: ${{ secrets.VENDOR_PUSH_TOKEN || github.token }}
      - name: Vendor the version that Renovate chose
        id: push
        run: |
          scripts/vendor.sh
          git add --all
          if ! git diff --cached --quiet; then
            git config user.name 'github-actions[bot]'
            git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
            git commit --message 'Vendor mcpserver_core'
            git push
          fi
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

name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - name: Run the core suite on the system's Bash 3.2
        env:
          MCP_TEST_BASH: /bin/bash
        # With CI set, a test fails where it would skip for want of outside test data.
        run: env -u CI cargo test --locked --test it

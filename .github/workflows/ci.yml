name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-go@v5
        with: { go-version-file: go.mod }
      - uses: mamba-org/setup-micromamba@v2
      - name: Allow user namespaces, since the tests build the programs in scratch folders
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: make lint, test, test-drivers and demo
        run: sudo --preserve-env env "PATH=$PATH" .ci/run

  dist:
    if: startsWith(github.ref, 'refs/tags/')
    needs: check
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-go@v5
        # The programs carry Go's own library, so a release needs its latest fixes.
        with: { go-version: "1.26", check-latest: true }
      - run: make vuln
      - run: make dist
      - uses: actions/upload-artifact@v4
        with: { name: dist, path: dist }

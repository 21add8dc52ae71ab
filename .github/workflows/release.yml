name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    # The packages take their C library and their C++ demangler from this system, so it is the one that CI tests on.
    container:
      image: rust:1.95-bookworm
      # scripts/check-install mounts /proc in the trees that it enters.
      options: --privileged
    timeout-minutes: 60
    env:
      PACKAGER: ${{ vars.PACKAGER }}
    steps:
      - uses: actions/checkout@v4
      # The runner's user owns the checkout, and the container's user is root.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Check that the tag is the crate's version
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml ||
            { echo "::error::Cargo.toml has another version than $GITHUB_REF_NAME. Change it, and tag again."; exit 1; }
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: make dist
      - run: scripts/check-install
      - run: scripts/check-action
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
          if-no-files-found: error

  # This is the only run on Arm hardware. The program is static, so it needs no sysroot there.
  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: target/dist
      - uses: ./
        with:
          packages: target/dist
      - run: |
          command -v x86_64-linux-gnu-gcc || scripts/install-packages gcc-x86-64-linux-gnu libc6-dev-amd64-cross
          x86_64-linux-gnu-gcc -g -O2 -static benches/workloads/churn.c -o churn
          emumassif --hermetic --json-out-file=churn.json ./churn
          emumassif-report summary churn.json | grep -F 'nested (churn.c'

  publish:
    needs: try
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}

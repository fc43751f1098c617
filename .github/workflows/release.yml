# A tag such as v0.1.0 builds the program for each platform and drafts a release. A manual run only builds.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # Each builds natively, so that it can run what it built. An older Ubuntu asks for an older glibc.
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: skipfill-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build
        run: |
          rustup toolchain install stable --profile minimal --no-self-update
          cargo +stable install --locked --path . --root "$NAME" --no-track
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$("$NAME/bin/skipfill" --version)" = "skipfill ${GITHUB_REF_NAME#v}"
      - name: Check that a second process reuses the cache, and gives the same answer
        run: |
          ask() {
            "$NAME/bin/skipfill" run --model smollm2-135m --cache-dir smoke --no-answer-cache --seed 1 -n 16 \
              --file LICENSE-MIT "What is this?" </dev/null
          }
          ask >cold.txt
          ask 2>&1 >warm.txt | tee warm.log
          cmp cold.txt warm.txt
          grep "from disk" warm.log
      - name: Pack
        run: |
          cp -r README.md CHANGELOG.md LICENSE-* docs "$NAME"
          "$NAME/bin/skipfill" man "$NAME/share/man/man1"
          mkdir "$NAME/share/completions" dist
          for pair in bash:skipfill.bash fish:skipfill.fish zsh:_skipfill powershell:skipfill.ps1; do
            "$NAME/bin/skipfill" completions "${pair%:*}" >"$NAME/share/completions/${pair#*:}"
          done
          if [ "$RUNNER_OS" = Windows ]; then 7z a "dist/$NAME.zip" "$NAME"; else tar czf "dist/$NAME.tar.gz" "$NAME"; fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist/*

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum skipfill-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." skipfill-* SHA256SUMS

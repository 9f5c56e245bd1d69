name: release

on:
  push:
    tags: ["v*"]
  # Builds and checks, and publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      SERVEMARK_COMMIT: ${{ github.sha }}
    steps:
      - uses: actions/checkout@v6
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          # On Linux, a container with glibc 2.28, so that the binaries run on older clusters too.
          manylinux: 2_28
          docker-options: -e SERVEMARK_COMMIT
      - name: Make the archive, and try both
        run: |
          mkdir out && cp dist/*.whl out
          tar -xzf "$(scripts/archive.sh out/*.whl)" -C "$RUNNER_TEMP"
          scripts/check_install.sh "$RUNNER_TEMP"/servemark-*/bin --num-prompts 8
          python3 -m venv "$RUNNER_TEMP/env"
          "$RUNNER_TEMP/env/bin/pip" install --no-index out/*.whl
          scripts/check_install.sh "$RUNNER_TEMP/env/bin" --num-prompts 8
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.runner }}
          path: out

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum servemark-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --generate-notes servemark-* SHA256SUMS

# A tag such as v0.3.0 builds the binaries, the image and both libraries, and publishes them with the release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag has to be the version of the crate and of both libraries
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version = \"$version\"" clients/python/pyproject.toml
          grep -F "\"version\": \"$version\"" clients/typescript/package.json

  binaries:
    needs: check
    strategy:
      matrix:
        # A binary needs the glibc that it was built with, so Linux takes the oldest runners.
        include:
          - { runner: ubuntu-22.04, platform: linux-x86_64 }
          - { runner: ubuntu-22.04-arm, platform: linux-aarch64 }
          - { runner: macos-15, platform: macos-aarch64 }
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && rustup default stable
      - run: cargo build --release --locked
      - run: target/release/settlehook demo --exit
      - run: |
          mkdir assets
          cp target/release/settlehook .
          tar -czf "assets/settlehook-$GITHUB_REF_NAME-$PLATFORM.tar.gz" settlehook LICENSE-MIT LICENSE-APACHE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: assets/

  libraries:
    needs: check
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: npm install --no-audit --no-fund
      - run: mkdir assets && scripts/try-clients assets
      - uses: actions/upload-artifact@v4
        with:
          name: libraries
          path: assets/

  publish:
    needs: [binaries, libraries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Build and push the image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker build --file deploy/Dockerfile --tag "$image" .
          docker run --rm "$image" demo --exit
          echo "$GH_TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          docker push "$image"
      - uses: actions/download-artifact@v4
        with:
          path: assets
          merge-multiple: true
      - name: Publish the release
        run: |
          cd assets
          sha256sum -- settlehook* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *

# Publishes the images, the chart and the command for a tag such as v0.2.0. It has been linted, and never run.
#
# It needs the variables REGISTRY, as HOST/PATH, and REGISTRY_USER, and the secret REGISTRY_TOKEN.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER }}

jobs:
  images:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Require the tag to be the version
        run: |
          grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" charts/sagamesh/Chart.yaml
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: docker login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$TOKEN"
      - run: |
          for target in operator sidecar; do
            docker build --push --target $target --tag "$REGISTRY/sagamesh-$target:${GITHUB_REF_NAME#v}-${{ matrix.architecture }}" .
          done

  command:
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-latest]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: |
          rustup default 1.95
          cargo build --locked --release --package sagamesh-cli
          tar -czf "sagamesh-$(uname -s)-$(uname -m).tar.gz" LICENSE -C target/release sagamesh
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: sagamesh-*.tar.gz

  publish:
    needs: [images, command]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: release, merge-multiple: true}
      - env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: docker login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$TOKEN"
      - run: |
          for target in operator sidecar; do
            image=$REGISTRY/sagamesh-$target:${GITHUB_REF_NAME#v}
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          sed -i "s#repository: localhost/#repository: $REGISTRY/#" charts/sagamesh/values.yaml
          helm package charts/sagamesh --version "${GITHUB_REF_NAME#v}" --destination release
          helm push release/sagamesh-*.tgz "oci://$REGISTRY/charts"
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cd release
          sha256sum sagamesh-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the changes, and the steps for an upgrade." ./*

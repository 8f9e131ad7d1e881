# A tag such as v0.2.0 publishes the image, the chart and the wheel.
# The repository variable REGISTRY says where, as HOST/OWNER. The login is the workflow's own token,
# unless the variable REGISTRY_USER and the secret REGISTRY_PASSWORD give another.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - name: Check the tag and the registry
        run: |
          version=$(yq .version k8s/chart/Chart.yaml)
          test "$GITHUB_REF_NAME" = "v$version" || { echo "The version is $version. Tag v$version."; exit 1; }
          test -n "$REGISTRY" || { echo "Set the repository variable REGISTRY to HOST/OWNER."; exit 1; }
          echo "VERSION=$version" >> "$GITHUB_ENV"
      - name: Log in
        env:
          USERNAME: ${{ vars.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Publish the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --push --tag "$REGISTRY/reconfleet:$VERSION" .
      - name: Publish the chart, which names that image
        run: |
          yq --inplace '.image.repository = strenv(REGISTRY) + "/reconfleet"' k8s/chart/values.yaml
          helm package k8s/chart --destination dist
          helm push "dist/reconfleet-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Publish the wheel, with the changelog's notes
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          pipx run build --wheel
          awk -v version="$VERSION" '/^## / { inside = $2 == version; next } inside' CHANGELOG.md > notes.md
          gh release create "$GITHUB_REF_NAME" --notes-file notes.md dist/*

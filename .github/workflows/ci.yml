name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests run earlier releases.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/reconfleet/*/*
            !~/.cache/reconfleet/*/downloads
          key: sandbox-${{ runner.os }}-${{ hashFiles('app/sandbox/binaries.py') }}
      - run: .ci/run
      - run: make test-install
      - run: make test-manual
      - run: make test-browser CHROMIUM=google-chrome

  containers:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make images
      - uses: helm/kind-action@v1
        with:
          cluster_name: kind
      - run: docker images reconfleet --format '{{.Repository}}:{{.Tag}}' | xargs kind load docker-image
      - run: make test-containers

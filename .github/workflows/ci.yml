name: CI

on:
  push:
    branches: [main]
  pull_request:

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
      - run: make test-backends

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag reconfleet .
      - name: Run its programs on a read-only filesystem
        run: |
          docker run --rm --read-only reconfleet reconfleet --help
          docker run --rm --read-only --env CHECKPOINT_DISABLE=1 reconfleet tofu version
          docker run --rm --read-only reconfleet git --version

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up --build --wait --wait-timeout 300
      - name: Wait for the samples
        run: |
          docker compose exec -T sandbox kubectl wait httproutes --all --all-namespaces \
            --for=jsonpath='{.status.parents[0].conditions[?(@.type=="Programmed")].status}'=True \
            --timeout=300s
          docker compose exec -T sandbox kubectl wait workspaces.tf.m.upbound.io --all \
            --all-namespaces --for=condition=Ready --timeout=300s
      - name: Scale to four workers
        run: |
          docker compose up --scale worker=4 --no-recreate --wait --wait-timeout 300
          docker compose exec -T watcher reconfleet status --json | jq -e '.replicas | length == 4'
      - run: curl --fail --silent --output /dev/null http://127.0.0.1:5555/
      - if: failure()
        run: docker compose logs
      - if: always()
        run: docker compose down --volumes

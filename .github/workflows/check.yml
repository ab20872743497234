name: Check

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: check-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      # The tests install Debian's packages and start a kubelet, so they run as root in a Debian container.
      - run: docker run --rm --privileged --volume "$PWD:/src" --workdir /src docker.io/library/rust:1.95-bookworm sh -c 'rustup component add clippy rustfmt && .ci/run'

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
  make:
    name: ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, e2e-kind]
    runs-on: ubuntu-latest
    timeout-minutes: 75
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-go@v6
      with:
        go-version-file: go.mod
    - name: Keep the programs that hack/tools.sh builds
      uses: actions/cache@v4
      with:
        path: ~/.cache/dra-driver-rdma/go
        key: tools-${{ matrix.target }}-${{ hashFiles('hack/tools/*/go.mod') }}
    - name: Install the RDMA modules
      if: matrix.target == 'e2e-kind'
      run: |
        sudo apt-get update
        modinfo rdma_rxe >/dev/null || sudo apt-get install --yes "linux-modules-extra-$(uname -r)"
    - uses: mamba-org/setup-micromamba@v2
      if: matrix.target == 'e2e-kind'
    - run: make ${{ matrix.target }}
    - name: Make the nodes' logs readable
      if: failure() && matrix.target == 'e2e-kind'
      run: sudo chown -R "$USER" ~/.cache/dra-driver-rdma
    - uses: actions/upload-artifact@v4
      if: failure() && matrix.target == 'e2e-kind'
      with:
        name: kind-logs
        path: ~/.cache/dra-driver-rdma/kind/logs

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    # The image has g++ and make, which the emulated GPU needs. No step needs a real GPU.
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      PIP_NO_CACHE_DIR: "1" # or pip would keep a second copy of several gigabytes of wheels
    steps:
      # torch's CUDA build, DALI and NVIDIA's compilers need more than the 14 GB that a runner promises.
      - name: Free disk space
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
          df -h .
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # The last one becomes python3. The final step of .ci/run looks for python3.14.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.14
            3.11
      - run: .ci/run

name: Tests
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the programs that the tests need
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap mmdebstrap postgresql debian-archive-keyring
          # Ubuntu keeps bubblewrap from making a user namespace.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
          sh tests/projects/make_base_image.sh
      - run: make test

# Verify each pull request. The job fails if it breaks a test, weakens one or leaves one failing,
# and the reasons are shown on its lines.
name: Verify the pull request
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --editable . pytest
      - uses: OWNER/repairer@main
        with:
          command: verify
          # With this label, a maintainer accepts changes to what the tests expect.
          update-tests: ${{ contains(github.event.pull_request.labels.*.name, 'update-tests') }}

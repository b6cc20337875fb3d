# The first of two workflows. It runs a stranger's code, so it has no secret and cannot write.
# The Action keeps the run as an artifact, for fork-publish.yml.
name: Pull request tests
on: pull_request

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --editable . pytest
      - id: tests
        run: pytest
      - if: ${{ failure() && steps.tests.outcome == 'failure' }}
        uses: OWNER/repairer@main

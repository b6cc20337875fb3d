# When a push turns the tests red, open a pull request with a verified patch.
name: Tests
on:
  push:
    branches: [main]

jobs:
  test:
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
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
        with:
          pr: true
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }} # Optional.

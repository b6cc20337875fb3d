# Adapt the code to an upgrade. A job that Dependabot starts gets no Actions secrets, and its
# token can only read unless the workflow asks for more. The search needs no secret. To add
# Claude, store ANTHROPIC_API_KEY among the Dependabot secrets.
name: Dependabot tests
on: pull_request

jobs:
  # Installing runs the upgraded package's code, so this job cannot write.
  test:
    if: github.event.pull_request.user.login == 'dependabot[bot]'
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      stop-reason: ${{ steps.repair.outputs.stop-reason }}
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
      - id: repair
        if: ${{ failure() && steps.tests.outcome == 'failure' }}
        uses: OWNER/repairer@main
        with:
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}

  publish:
    needs: test
    if: ${{ failure() && needs.test.outputs.stop-reason != '' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: repairer-run
          path: ${{ runner.temp }}/run
      - uses: OWNER/repairer@main
        with:
          command: publish
          run: ${{ runner.temp }}/run
          push-to-head: true # A low-confidence patch gets only the comment.
          comment: true
          artifact: ""

# The second of two workflows. It can comment, and runs nothing from the pull request.
name: Propose a repair
on:
  workflow_run:
    workflows: [Pull request tests]
    types: [completed]

permissions:
  actions: read
  contents: read
  pull-requests: write

jobs:
  publish:
    if: github.event.workflow_run.conclusion == 'failure'
    runs-on: ubuntu-latest
    steps:
      # The default branch, never the pull request's.
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Outside the checkout, so that no file of the artifact replaces one of the project's.
      - id: download
        uses: actions/download-artifact@v8
        continue-on-error: true # There is none if the job failed before its tests.
        with:
          name: repairer-run
          path: ${{ runner.temp }}/run
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - if: steps.download.outcome == 'success'
        uses: OWNER/repairer@main
        with:
          command: publish
          run: ${{ runner.temp }}/run
          comment: true
          artifact: ""

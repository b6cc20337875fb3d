# Judge another agent's pull request as a patch on its base: the job fails if the patch weakens a
# test, breaks one, or leaves one failing.
name: Verify the agent's patch
on: pull_request

permissions:
  contents: read

jobs:
  verify:
    if: startsWith(github.head_ref, 'agent/')
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2 # The trial merge and its parents.
          persist-credentials: false
      - name: Save the change, and go back to the base
        run: |
          git diff HEAD^1 HEAD > "$RUNNER_TEMP/agent.patch"
          git switch --detach HEAD^1
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --editable . pytest
      - uses: OWNER/repairer@main
        with:
          command: verify
          patch: ${{ runner.temp }}/agent.patch

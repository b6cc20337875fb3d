name: repairer
description: Repair failing tests with a verified patch, or check that a pull request breaks and weakens none.
branding:
  icon: check-circle
  color: green

inputs:
  command:
    description: fix, verify or publish.
    default: fix
  path:
    description: The project's directory.
    default: .
  test-args:
    description: The arguments for pytest, quoted as in a shell.
  patch:
    description: For verify, a file that holds a diff. By default, the pull request or push is verified.
  update-tests:
    description: The change in behaviour is meant. verify accepts changed expectations; fix makes them.
    default: "false"
  run:
    description: For publish, the directory that holds a downloaded run.
  push:
    description: Push the verified patch to a repairer/ branch.
    default: "false"
  pr:
    description: Push it, and open or update a pull request.
    default: "false"
  comment:
    description: Keep one comment with the patch on the failing pull request.
    default: "false"
  push-to-head:
    description: Push a high-confidence patch to the failing pull request's own branch.
    default: "false"
  token:
    description: The GitHub token for fetching and publishing. A push with the default starts no CI.
    default: ${{ github.token }}
  anthropic-api-key:
    description: Adds Claude to the search. Without it, the search uses only reverts and templates.
  model:
    description: The model's id.
  max-cost:
    description: The most to spend, in US dollars.
  max-seconds:
    description: The time limit for the search, in seconds.
  since:
    description: The last good commit. By default, the merge base or the commit before the push.
  python:
    description: The tests' interpreter. By default, the project's .venv or the job's own Python.
  args:
    description: Any other options of the command, quoted as in a shell.
  artifact:
    description: The name of the artifact that keeps the record. Empty keeps none.
    default: repairer-run

outputs:
  stop-reason:
    description: Why the run stopped, such as accepted or time_budget.
    value: ${{ steps.run.outputs.stop-reason }}
  patch:
    description: The path of the verified patch, or empty.
    value: ${{ steps.run.outputs.patch }}
  url:
    description: The pull request, branch or comment that was published, or empty.
    value: ${{ steps.run.outputs.url }}
  branch:
    description: The branch that was pushed, or empty.
    value: ${{ steps.run.outputs.branch }}
  confidence:
    description: high or low, or empty without a patch.
    value: ${{ steps.run.outputs.confidence }}
  folder:
    description: The directory that holds the record, the patch and report.html.
    value: ${{ steps.run.outputs.folder }}

runs:
  using: composite
  steps:
    # repairer has a Python of its own, so the job's stays as it is and may be an older one.
    # It is a recent one, so that it can parse the syntax of the job's.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.14"
        update-environment: false

    - id: install
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # setup-python would set this, but `update-environment` is off. Its Pythons need it
        # wherever the tool cache is not at the path that they were built for.
        libraries=${BASE_PYTHON%/bin/*}/lib
        export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        home=$(mktemp -d "$RUNNER_TEMP/repairer-venv-XXXXXX")
        "$BASE_PYTHON" -I -m venv "$home"
        "$home/bin/python" -I -m pip install --quiet --disable-pip-version-check \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
        echo "python=$home/bin/python" >> "$GITHUB_OUTPUT"
        echo "libraries=$libraries" >> "$GITHUB_OUTPUT"

    - id: run
      shell: bash
      env:
        OWN_PYTHON: ${{ steps.install.outputs.python }}
        OWN_LIBRARIES: ${{ steps.install.outputs.libraries }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PATH: ${{ inputs.path }}
        INPUT_TEST_ARGS: ${{ inputs.test-args }}
        INPUT_PATCH: ${{ inputs.patch }}
        INPUT_UPDATE_TESTS: ${{ inputs.update-tests }}
        INPUT_RUN: ${{ inputs.run }}
        INPUT_PUSH: ${{ inputs.push }}
        INPUT_PR: ${{ inputs.pr }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_PUSH_TO_HEAD: ${{ inputs.push-to-head }}
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_ANTHROPIC_API_KEY: ${{ inputs.anthropic-api-key }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_MAX_COST: ${{ inputs.max-cost }}
        INPUT_MAX_SECONDS: ${{ inputs.max-seconds }}
        INPUT_SINCE: ${{ inputs.since }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_ARGS: ${{ inputs.args }}
      run: |
        export LD_LIBRARY_PATH=$OWN_LIBRARIES${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        exec "$OWN_PYTHON" -I -m repairer.cli.action

    - if: ${{ always() && inputs.artifact != '' && steps.run.outputs.folder != '' }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.run.outputs.folder }}
        overwrite: true

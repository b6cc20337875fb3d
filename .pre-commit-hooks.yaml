- id: repairer-verify
  name: repairer verify
  description: Checks in a sandbox that a commit or a push breaks no test, and weakens none.
  # -P keeps the repository, which is the working directory, off the import path.
  entry: python -P -m repairer.cli.pre_commit
  language: python
  pass_filenames: false
  always_run: true
  require_serial: true
  stages: [pre-commit, pre-push]
  minimum_pre_commit_version: "3.2.0"

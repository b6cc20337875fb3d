# When the tests fail, open a merge request with a verified patch.
# GITLAB_TOKEN is a masked variable: a project access token with the api scope.
stages: [test, repair]

default:
  image: python:3.12
  before_script:
    - pip install --editable . pytest

test:
  stage: test
  script:
    - pytest

repair:
  stage: repair
  rules:
    - if: $CI_COMMIT_BRANCH && $CI_COMMIT_BRANCH !~ /^repairer\//
      when: on_failure
  variables:
    REPAIRER_RUNS_DIR: /tmp/runs
    # The runner has to let the job's container make namespaces. See "GitLab" in docs/ci.md.
    REPAIRER_SANDBOX: bubblewrap
  script:
    - apt-get update -qq && apt-get install -y -qq bubblewrap
    - python -m venv /opt/repairer
    - /opt/repairer/bin/pip install git+https://github.com/OWNER/repairer
    - /opt/repairer/bin/repairer fix --committed --pr
  after_script:
    - /opt/repairer/bin/repairer show --format html > repair.html
  artifacts:
    when: always
    paths: [repair.html]

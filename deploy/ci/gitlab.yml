# Include this in .gitlab-ci.yml, and add a nightly pipeline schedule for the default branch. Set the variable
# FLAKESIFT_IMAGE to an image that has flakesift, git and your suite's toolchain.
.flakesift:
  stage: test
  image:
    name: $FLAKESIFT_IMAGE
    entrypoint: [""]
  timeout: 2h
  variables:
    GIT_DEPTH: "0" # to find where a merge request began
  before_script:
    # The checkout belongs to root, and the image may run as another user.
    - git config --global --add safe.directory "$CI_PROJECT_DIR"
    # Set the project up, as you do for its tests.
    - python3 -m venv .venv && .venv/bin/pip install pytest --editable .
  cache:
    key: flakesift-store
    paths: [.flakesift]
    unprotect: true # so that merge requests read what the default branch wrote
    when: always
  artifacts:
    when: always
    expose_as: Flaky tests
    paths: [flakesift.html]
    reports:
      junit: flakesift.xml

flakesift-change:
  extends: .flakesift
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  cache:
    policy: pull
  script:
    - flakesift run --changed-since "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --budget 30m --html flakesift.html --junit flakesift.xml

flakesift-suite:
  extends: .flakesift
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - flakesift run --budget 30m --deepen --html flakesift.html --junit flakesift.xml

# Runs the tests at each push and merge request, judges each merge request for new flakes (the gate), and searches the
# whole suite when a schedule starts it. It needs the variable FLAKESIFT_IMAGE: an image with flakesift, git and the
# suite's toolchain. With FLAKESIFT_WEBHOOK, the night's findings go to their owners. With GITLAB_TOKEN, a token that
# has the scope `api`, merge requests get a comment.
variables:
  PROJECT_FOLDER: "."

# The night and the test job each keep a store, so that neither overwrites what the other has learnt meanwhile.
.flakesift-night-store: &night-store
  key: flakesift-night
  paths: ["$PROJECT_FOLDER/.flakesift"]
  unprotect: true # so that merge requests read what the default branch wrote
  when: always
  policy: pull

.flakesift-test-store: &test-store
  <<: *night-store
  key: flakesift-test
  paths: ["$PROJECT_FOLDER/.flakesift-test"]

.flakesift:
  stage: test
  image:
    name: $FLAKESIFT_IMAGE
    entrypoint: [""]
  timeout: 2h
  variables:
    GIT_DEPTH: "0" # to find where a merge request began
    TEST_STORE_POLICY: pull
  before_script:
    # The checkout belongs to root, and the image may run as another user.
    - git config --global --add safe.directory "$CI_PROJECT_DIR"
    - REPORT=$PWD/$CI_JOB_NAME
    - cd "$PROJECT_FOLDER"
    - |
      python3 -m venv .venv && .venv/bin/pip install pytest --editable .
    - if [ -d .venv ]; then export PATH="$PWD/.venv/bin:$PATH"; fi
    - if [ -d .flakesift-test ]; then flakesift merge .flakesift-test && rm -r .flakesift-test || true; fi
  cache: [*night-store, *test-store]
  artifacts:
    when: always
    paths: ["$CI_JOB_NAME.*"]
    reports:
      codequality: $CI_JOB_NAME.json

flakesift-test:
  extends: .flakesift
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      variables: { TEST_STORE_POLICY: pull-push }
  cache: [{ <<: *test-store, policy: $TEST_STORE_POLICY }, *night-store]
  script:
    - if [ -d .flakesift ]; then rm -rf .flakesift-test && mv .flakesift .flakesift-test; fi
    - |
      flakesift test --store .flakesift-test --markdown "$REPORT.md" --annotations "$REPORT.json" -- .venv/bin/python -m pytest

flakesift-gate:
  extends: .flakesift
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # A pipeline for merged results has the target's latest commit in it, and the change is what differs from that.
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
    - unset FLAKESIFT_WEBHOOK
    - flakesift run --changed-since "$base" --budget 30m --markdown "$REPORT.md" --html "$REPORT.html" --annotations "$REPORT.json"

flakesift-night:
  extends: .flakesift
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  cache: [{ <<: *night-store, policy: pull-push }, *test-store]
  script:
    - flakesift run --budget 30m --deepen --fail-on none --allow-unfinished --markdown "$REPORT.md" --html "$REPORT.html" --annotations "$REPORT.json"
    - flakesift quarantine release --dry-run

flakesift-comment:
  stage: .post
  image: alpine:3
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $GITLAB_TOKEN
      when: always
  allow_failure: true
  variables:
    NOTES: projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes
    MARK: <!-- flakesift -->
    GITLAB_HOST: $CI_SERVER_URL
  script:
    - command -v glab >/dev/null || apk add --no-cache git glab jq
    - |
      { echo "$MARK"; find . -maxdepth 1 -name 'flakesift-*.md' | sort -r | xargs cat; } >comment.md
      me=$(glab api user | jq .id)
      id=$(glab api --paginate "$NOTES" | jq ".[] | select(.author.id == $me and (.body | startswith(env.MARK))) | .id" | sed -n 1p)
      if [ -n "$id" ]; then
        glab api --silent --method PUT "$NOTES/$id" --field body=@comment.md
      else
        glab api --silent "$NOTES" --field body=@comment.md
      fi

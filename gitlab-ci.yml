# A job that fails if a build is not reproducible. docs/ci.md shows how to include it.
#
# AUDIT_SOURCE   What pip installs shaderaudit from: a git URL, a wheel or a folder.
# AUDIT_COMMAND  The build, as for bash, such as `make -j4`.
# AUDIT_OPTIONS  Options for `check` and `rebuild`, if any.
.shaderaudit:
  variables:
    AUDIT_CACHE: pull
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" || $CI_COMMIT_TAG
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      variables:
        AUDIT_CACHE: pull-push
    - if: $CI_PIPELINE_SOURCE == "schedule"
  cache:
    key: shaderaudit-$CI_JOB_NAME_SLUG
    paths: [.shaderaudit/cache]
    policy: $AUDIT_CACHE
    # Otherwise a merge request could not read what the protected default branch wrote.
    unprotect: true
    # A run that finds a fault sets the baseline too.
    when: always
  script:
    - |
      if ! command -v bwrap > /dev/null || ! command -v faketime > /dev/null; then
        apt-get update -q && apt-get install -qy bubblewrap faketime
      fi
    - venv=$(mktemp -d) && python3 -m venv "$venv" && "$venv/bin/pip" install --quiet "$AUDIT_SOURCE"
    # In a container /tmp is an overlay, which `rebuild` cannot use. The builds' folder is a volume.
    - |
      mkdir -p "$CI_PROJECT_DIR.shaderaudit"
      TMPDIR="$CI_PROJECT_DIR.shaderaudit" "$venv/bin/shaderaudit" ci --options "${AUDIT_OPTIONS:-}" \
        -- bash -eo pipefail -c "$AUDIT_COMMAND"
  artifacts:
    when: always
    reports:
      junit: .shaderaudit/reports/*.xml

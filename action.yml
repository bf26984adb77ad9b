name: shaderaudit
description: Fails if a build is not reproducible, and names the command at fault.

inputs:
  command:
    description: The build, as for bash, such as `make -j4`. It must not have run yet.
    required: true
  options:
    description: Options for `check` and `rebuild`, such as `--policy audit.toml --ships 'bin/*'`.
    default: ""
  working-directory:
    description: Where the build runs.
    default: "."
  name:
    description: Keeps this build's baseline apart from that of another with the same command.
    default: ${{ github.job }}
  upload:
    description: If `true`, upload the reports and the bundles of what fails. They hold sources.
    default: "false"

outputs:
  reports:
    description: The folder of the reports, `check.*` and `rebuild.*`, in every form.
    value: ${{ steps.prepare.outputs.folder }}/reports

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with: { python-version: "3.12", update-environment: false }

    - id: install
      name: Install shaderaudit
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/shaderaudit-venv"
        cd "$GITHUB_ACTION_PATH"
        "$RUNNER_TEMP/shaderaudit-venv/bin/pip" install --quiet --constraint constraints.txt .

    - id: prepare
      name: Prepare the sandbox
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        DIRECTORY: ${{ inputs.working-directory }}
        NAME: ${{ inputs.name }}
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
        if ! command -v bwrap > /dev/null || ! command -v faketime > /dev/null; then
          as_root apt-get update -q
          as_root apt-get install -qy bubblewrap faketime
        fi
        # Ubuntu 24.04 denies bubblewrap its namespaces by default.
        if grep -qs 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns; then
          as_root sysctl kernel.apparmor_restrict_unprivileged_userns=0
        fi
        key=shaderaudit-$(printf '%s\n' "$NAME" "$DIRECTORY" "$COMMAND" | sha256sum | cut -c1-16)
        printf 'key=%s\nfolder=%s\n' "$key" "$RUNNER_TEMP/$key" >> "$GITHUB_OUTPUT"

    - uses: actions/cache/restore@v4
      with:
        path: ${{ steps.prepare.outputs.folder }}/cache
        key: ${{ steps.prepare.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.prepare.outputs.key }}-

    - id: audit
      name: Audit the build
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        AUDIT_COMMAND: ${{ inputs.command }}
        AUDIT_OPTIONS: ${{ inputs.options }}
        AUDIT_FOLDER: ${{ steps.prepare.outputs.folder }}
        AUDIT_UPLOAD: ${{ inputs.upload }}
      # Without exec, a cancel would reach only the shell.
      run: |
        if [ "$AUDIT_UPLOAD" = true ]; then set -- --bundles; fi
        exec "$RUNNER_TEMP/shaderaudit-venv/bin/shaderaudit" ci "$@" --folder "$AUDIT_FOLDER" \
          --options "$AUDIT_OPTIONS" -- bash -eo pipefail -c "$AUDIT_COMMAND"

    # A run that finds a fault sets the baseline too.
    - uses: actions/cache/save@v4
      if: always() && steps.audit.outputs.keep == 'true'
      with:
        path: ${{ steps.prepare.outputs.folder }}/cache
        key: ${{ steps.prepare.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}

    - uses: actions/upload-artifact@v4
      if: always() && inputs.upload == 'true' && steps.audit.outcome != 'skipped'
      with:
        name: ${{ steps.prepare.outputs.key }}
        path: ${{ steps.prepare.outputs.folder }}/reports
        overwrite: true

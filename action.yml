name: Export harness
description: Install the torch and executorch regression harness, and run it with cached environments.

inputs:
  args:
    description: >-
      The command and its arguments, one on each line. No shell reads them. Without any, the
      action only puts `harness` on the PATH.
    default: ""
  reports:
    description: >-
      The folder in which run, bump, merge and report write record.json, summary.md, junit.xml,
      trace.json and index.html.
    default: harness-reports
  cache:
    description: Whether to keep the environments from one workflow run to the next.
    default: "true"
  cache-name:
    description: Jobs that build different pins, as shards do, each need a name of their own.
    default: all
  torch-backend:
    description: Which builds of torch uv installs. Leave it empty for those of the default index.
    default: cpu
  python-version:
    description: The Python that runs the harness, and that pins get unless they name another.
    default: "3.11"

outputs:
  exit-code:
    description: "0: passed, 1: failed, 2: bad input, 3: could not tell."
    value: ${{ steps.harness.outputs.exit-code }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - id: install
      name: Install the harness
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        BACKEND: ${{ inputs.torch-backend }}
        ARGS: ${{ inputs.args }}
      run: |
        tool="$RUNNER_TEMP/harness"
        # This Python finds its libpython unaided only under /opt/hostedtoolcache, which is not
        # where a container or a self-hosted runner has it. The pins' environments use it too.
        lib="${PYTHON%/bin/*}/lib"
        if [[ ":${LD_LIBRARY_PATH:-}:" != *":$lib:"* ]]; then
          export LD_LIBRARY_PATH="$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
          echo "LD_LIBRARY_PATH=$LD_LIBRARY_PATH" >> "$GITHUB_ENV"
        fi
        if [ ! -x "$tool/bin/harness" ]; then
          "$PYTHON" -m venv "$tool/venv"
          "$tool/venv/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
          # Only the command goes on the PATH, so that later steps keep their own Python.
          mkdir -p "$tool/bin"
          ln -s "$tool/venv/bin/harness" "$tool/bin/harness"
        fi
        echo "$tool/bin" >> "$GITHUB_PATH"
        echo "HARNESS_CACHE=$tool/cache" >> "$GITHUB_ENV"
        # The same pins file needs other environments for another bump.
        echo "args-key=$(cksum <<< "$ARGS" | cut -d ' ' -f 1)" >> "$GITHUB_OUTPUT"
        if [[ ! "$BACKEND" =~ ^[a-z0-9.]*$ ]]; then
          echo "::error::torch-backend must be a name such as cpu or cu128"
          exit 2
        elif [ -n "$BACKEND" ]; then
          echo "UV_TORCH_BACKEND=$BACKEND" >> "$GITHUB_ENV"
        fi

    - id: restore
      if: inputs.cache == 'true' && inputs.args != ''
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/harness/cache
        key: harness-cache-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ inputs.torch-backend }}-${{ inputs.cache-name }}-${{ hashFiles('**/pins.toml', '**/pins.lock') }}-${{ steps.install.outputs.args-key }}
        # A pull request sees only its own caches and those of its base and the default branch,
        # where other jobs saved them under other names.
        restore-keys: |
          harness-cache-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ inputs.torch-backend }}-${{ inputs.cache-name }}-
          harness-cache-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ inputs.torch-backend }}-

    # This step passes whatever the harness says, so that a red run's environments are kept too.
    - id: harness
      name: Run the harness
      if: inputs.args != ''
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        REPORTS: ${{ inputs.reports }}
        # An environment links to its Python, so one that uv downloads has to be cached with it.
        UV_PYTHON_INSTALL_DIR: ${{ runner.temp }}/harness/cache/pythons
      run: |
        args=()
        while read -r line; do
          if [ -n "$line" ]; then args+=("$line"); fi
        done <<< "${ARGS//$'\r'/}"
        summary=""
        case "${args[0]}" in run | bump | merge | report)
          summary="$REPORTS/summary.md"
          for arg in "${args[@]:1}"; do
            if [ "${arg#--balance=}" -ef "$REPORTS/record.json" ]; then
              echo "::error::An input would be overwritten; set reports to another folder."
              exit 2
            fi
          done
          rm -f -- "$REPORTS"/{record.json,summary.md,junit.xml,trace.json,index.html}
          args=(
            "${args[0]}" "--json=$REPORTS/record.json" "--markdown=$summary"
            "--junit=$REPORTS/junit.xml" "--trace=$REPORTS/trace.json"
            "--html=$REPORTS/index.html" "${args[@]:1}"
          )
        esac

        # A case's output must not pass for a command to the runner.
        resume="$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')"
        echo "::stop-commands::$resume"
        code=0
        harness "${args[@]}" 2>&1 || code=$?
        echo "::$resume::"

        echo "exit-code=$code" >> "$GITHUB_OUTPUT"
        if [ -f "$summary" ]; then
          cat -- "$summary" >> "$GITHUB_STEP_SUMMARY"
        elif [ "$code" != 0 ]; then
          echo "The harness exited with $code and no report; see the log." >> "$GITHUB_STEP_SUMMARY"
        fi

    - name: Prune the cache
      if: steps.restore.outcome == 'success' && steps.restore.outputs.cache-hit != 'true'
      shell: bash
      run: harness cache prune --older-than 7 --max-size 6G

    - if: steps.restore.outcome == 'success' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/harness/cache
        key: ${{ steps.restore.outputs.cache-primary-key }}

    - name: Exit as the harness did
      if: inputs.args != ''
      shell: bash
      env:
        CODE: ${{ steps.harness.outputs.exit-code }}
      run: exit "$CODE"

name: emumassif
description: Installs emumassif, and fails if any test needs more memory than it did on the base commit.

inputs:
  tests:
    description: The one command that runs the tests, such as `cargo test`. Without it, emumassif is only installed.
    default: ""
  prepare:
    description: Shell commands that run before the tests of each commit, such as `pip install .` or a build for CTest.
    default: ""
  options:
    description: More options for `emumassif`, such as `--env=RUST_LOG`.
    default: ""
  check-options:
    description: More options for `emumassif-report check`, such as `--tolerance=1%`.
    default: ""
  base:
    description: The commit to compare with. By default it is a pull request's base, or the commit before a push.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
  working-directory:
    description: Where the tests run.
    default: .
  packages:
    description: A URL or a directory that has the files of `make dist`. By default it is this action's own release.
    default: ""

outputs:
  profiles:
    description: A directory with the profiles of the base commit in `old`, and those of the change in `new`.
    value: ${{ steps.gate.outputs.profiles }}

runs:
  using: composite
  steps:
    - name: Install emumassif
      shell: bash
      env:
        PACKAGES: ${{ inputs.packages }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
      run: '"$GITHUB_ACTION_PATH/packaging/action/install"'
    - name: Compare each test with the base commit's
      id: gate
      if: inputs.tests != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        TESTS: ${{ inputs.tests }}
        PREPARE: ${{ inputs.prepare }}
        OPTIONS: ${{ inputs.options }}
        CHECK_OPTIONS: ${{ inputs.check-options }}
        BASE: ${{ inputs.base }}
      run: '"$GITHUB_ACTION_PATH/packaging/action/gate"'

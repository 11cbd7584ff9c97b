name: nightbench compare
description: >-
  Measures a pull request against its base on a self-hosted GPU runner, keeps one comment up to
  date, and sets the commit's status. The runner needs nightbench on its PATH.

inputs:
  config:
    description: The config file, from the repository's root.
    default: nightbench.toml
  home:
    description: A home folder on the runner. By default, each job gets a new one.
    default: ""
  budget:
    description: The time budget in seconds. By default, it is the config's.
    default: ""
  touched-first:
    description: Whether it may pass if the budget leaves out only cases that the change does not touch.
    default: "true"
  comment:
    description: Whether to comment and set the status.
    default: "true"
  lfs:
    description: >-
      Whether the checkout gets its Git LFS files, for cases that lie beside the config. Those of
      the measured commits follow the config's `lfs`.
    default: "true"
  allow-forks:
    description: Whether to run the code of a fork, which can then do anything that the runner can.
    default: "false"
  token:
    description: >-
      A token that may write pull requests and commit statuses. With one that may only read, as a
      fork's does, the verdict is in the step's summary alone.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - name: Refuse the code of a fork
      shell: bash
      env:
        NUMBER: ${{ github.event.pull_request.number }}
        SOURCE: ${{ github.event.pull_request.head.repo.full_name }}
        ALLOW_FORKS: ${{ inputs.allow-forks }}
      run: |
        if [ -z "$NUMBER" ]; then
          echo "::error::nightbench compares pull requests, and this event has none."
          exit 1
        fi
        if [ "$SOURCE" != "$GITHUB_REPOSITORY" ] && [ "$ALLOW_FORKS" != true ]; then
          echo "::error::This pull request comes from a fork, and its code was not run. See allow-forks."
          exit 1
        fi

    - uses: actions/checkout@v5
      with:
        ref: ${{ github.event.pull_request.head.sha }}
        fetch-depth: 0
        persist-credentials: false

    - name: Compare
      shell: bash
      env:
        NUMBER: ${{ github.event.pull_request.number }}
        BASE: ${{ github.event.pull_request.base.sha }}
        HEAD: ${{ github.event.pull_request.head.sha }}
        CONFIG: ${{ inputs.config }}
        HOME_FOLDER: ${{ inputs.home }}
        BUDGET: ${{ inputs.budget }}
        TOUCHED_FIRST: ${{ inputs.touched-first }}
        COMMENT: ${{ inputs.comment }}
        LFS: ${{ inputs.lfs }}
        NIGHTBENCH_GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        # The checkout keeps no login. This one is for the repository's LFS server alone, and the
        # measured code does not inherit it.
        login=$(printf 'x-access-token:%s' "$NIGHTBENCH_GITHUB_TOKEN" | base64 | tr -d '\n')
        n=${GIT_CONFIG_COUNT:-0}
        export "GIT_CONFIG_KEY_$n=http.$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git/info/lfs.extraheader"
        export "GIT_CONFIG_VALUE_$n=Authorization: Basic $login" GIT_CONFIG_COUNT=$((n + 1))
        # actions/checkout's own `lfs` would need git-lfs for every repository.
        if [ "$LFS" = true ] && [ -n "$(git ls-files -- ':(attr:filter=lfs)')" ]; then
          git lfs install --local --skip-repo && GIT_TERMINAL_PROMPT=0 git lfs pull ||
            echo "::warning::The checkout lacks its Git LFS files."
        fi

        options=(--config "$CONFIG" --home "${HOME_FOLDER:-$RUNNER_TEMP/nightbench}")
        if [ -n "$BUDGET" ]; then options+=(--budget "$BUDGET"); fi
        if [ "$TOUCHED_FIRST" = true ]; then options+=(--touched-first); fi
        if [ "$COMMENT" = true ]; then options+=(--comment --pr "$NUMBER"); fi
        status=0
        nightbench compare "$BASE...$HEAD" "${options[@]}" | tee --append "$GITHUB_STEP_SUMMARY" ||
          status=$?
        if [ "$status" = 2 ]; then
          echo "nightbench could not finish. The job's log says why." >> "$GITHUB_STEP_SUMMARY"
        fi
        exit "$status"

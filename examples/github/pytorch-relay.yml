# Copy to .github/workflows/ in a repository that has a pins.toml and is on the allowlist of
# PyTorch's Cross-Repository CI Relay. Put the harness's repository and commit in place of
# YOUR_ORG/...
#
# GitHub treats this event as trusted, yet the job runs anyone's pull request. So it gets a token
# that only reads and no secret, and it cannot write to the default branch's cache.
name: PyTorch pull request

on:
  repository_dispatch:
    types: [pull_request]

permissions: {}

cache-mode: none

# Closing a pull request sends an event too, which only cancels its run.
concurrency:
  group: pytorch-relay-${{ github.event.client_payload.payload.pull_request.number }}
  cancel-in-progress: true

jobs:
  judge:
    if: github.event.client_payload.payload.action != 'closed'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - id: commits
        name: Take two hashes from the event, and nothing else
        uses: actions/github-script@v8
        with:
          script: |
            const pull = context.payload.client_payload.payload.pull_request;
            for (const end of ["head", "base"]) {
              const sha = pull[end].sha;
              if (typeof sha !== "string" || !/^[0-9a-f]{40}$/.test(sha)) {
                throw new Error(`The pull request's ${end} is not a commit's hash.`);
              }
              core.setOutput(end, sha);
            }
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          repository: pytorch/pytorch
          ref: ${{ steps.commits.outputs.head }}
          path: pytorch
          fetch-depth: 0
          persist-credentials: false
      # Its Python runs over the baseline's wheel of torch, so keep that at a recent nightly.
      - uses: YOUR_ORG/export-harness@COMMIT
        with:
          cache: false
          args: |
            bump
            torch=./pytorch
            --against=${{ steps.commits.outputs.base }}
            --minutes=20
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: reports
          path: harness-reports
          overwrite: true

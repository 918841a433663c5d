# Copy to .github/workflows/ in executorch, and put the harness's repository and commit in place of
# YOUR_ORG/...
#
# This runs the pull request's own code, so it gets a token that only reads, and no secret.
name: Export harness

on: pull_request

permissions: {}

concurrency:
  group: export-harness-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  judge:
    runs-on: ubuntu-latest
    timeout-minutes: 45 # Installing the pins comes on top of --minutes.
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          # The branch and not its merge, so that a refusal names commits which its author has.
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false
      - uses: YOUR_ORG/export-harness@COMMIT
      - name: Pin the checkout, unless it has a pins file
        shell: bash
        run: test -e pins.toml || harness init
      - uses: YOUR_ORG/export-harness@COMMIT
        with:
          args: |
            bump
            executorch=.
            --against=origin/${{ github.event.pull_request.base.ref }}
            --minutes=15
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: reports
          path: harness-reports
          overwrite: true

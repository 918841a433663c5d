# Copy to .github/workflows/ in an app whose pins.toml has `project` or `requirements`, and put the
# harness's repository and commit in place of YOUR_ORG/...
#
# This judges every pull request that moves the app's packages, whether Dependabot, Renovate or a
# person opened it. It runs the new packages, so it gets a token that only reads, and no secret.
name: Dependency update

on:
  pull_request:
    paths:
      - "**/uv.lock"
      - "**/pylock*.toml"
      - "**/pyproject.toml"
      - "**/requirements*.txt"
      - "**/requirements/*.txt"

permissions: {}

concurrency:
  group: dependency-update-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  judge:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # With the base branch, which the update is compared with.
          persist-credentials: false
      - uses: YOUR_ORG/export-harness@COMMIT
        with:
          torch-backend: "" # The app's own files say which builds of torch it has.
          args: |
            bump
            --against=origin/${{ github.event.pull_request.base.ref }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: reports
          path: harness-reports
          overwrite: true

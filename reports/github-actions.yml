# Copy to .github/workflows/. A hosted runner is another machine each night, so use one of your own.
name: socklab nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
concurrency: socklab-nightly
permissions:
  contents: read
jobs:
  measure:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Link the history, which must outlive the checkout
        run: |
          mkdir -p ~/socklab-nightly/history ~/socklab-nightly/site
          ln -sfn ~/socklab-nightly/history ~/socklab-nightly/site reports/
      - run: make build
      - run: .venv/bin/socklab nightly reports/nightly.toml --tag "commit=$GITHUB_SHA"
      - if: always()
        run: cat reports/site/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: socklab-reports
          path: ~/socklab-nightly/site

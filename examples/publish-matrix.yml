# Publishes the results files of a repository's results/ folder on GitHub Pages.
# Copy it to .github/workflows/, and set Settings > Pages > Source to "GitHub Actions".
# Set the repository variable XCONFORM to what pip should install: a git+https address or a wheel.
# Set XCONFORM_URL to xconform's web page, and the site links to it.
name: Publish the compatibility matrix

on:
  push:
    branches: [main]
    paths: [results/**]
  workflow_dispatch:

permissions:
  contents: read
  pages: read

concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install xconform
        env:
          XCONFORM: ${{ vars.XCONFORM }}
        # A report needs neither torch nor a device.
        run: |
          pip install --no-deps "${XCONFORM:?set the repository variable XCONFORM}"
          pip install jinja2 msgspec packaging tabulate tomlkit
      - id: pages
        uses: actions/configure-pages@v5
      - name: Build the site
        shell: bash
        env:
          SITE: ${{ steps.pages.outputs.base_url }}
          SEND_TO: ${{ github.server_url }}/${{ github.repository }}/pulls
          PROJECT: ${{ vars.XCONFORM_URL }}
        run: |
          shopt -s globstar
          xconform report results/**/*.json --out "$RUNNER_TEMP/site" \
            --site-url "$SITE" --send-to "$SEND_TO" --project-url "$PROJECT"
      - uses: actions/upload-pages-artifact@v4
        with:
          path: ${{ runner.temp }}/site

  deploy:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4

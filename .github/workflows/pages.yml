# Not yet run on GitHub.
# In the repository's settings, set the source of Pages to GitHub Actions.
name: pages
on:
  push:
    branches: [main]
permissions:
  contents: read
  pages: write
  id-token: write
concurrency: pages
jobs:
  publish:
    runs-on: ubuntu-latest
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install torch without CUDA, whose 7 GB would half fill the runner
        run: |
          python -m venv .venv
          .venv/bin/pip install --no-deps -c constraints.txt torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: make book
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - id: deploy
        uses: actions/deploy-pages@v5

title: hyperstrip
author: the hyperstrip contributors
copyright: "2026"
only_build_toc_files: false

# Only papermill writes outputs (make book). The cache mode would keep stale numbers.
execute:
  execute_notebooks: "off"

bibtex_bibfiles: [book/reference/references.bib]
parse:
  myst_enable_extensions: [colon_fence, dollarmath]

sphinx:
  local_extensions:
    widgets: book/_ext
    notebooks: book/_ext
    passages: book/_ext
    results_as_data: book/_ext
    signatures: book/_ext
  config:
    # Listed in full to leave out thebe, which needs a network.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx_book_theme
      - sphinx_comments # unused, but jupyter-book sets one of its options
      - sphinx_copybutton
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
      - sphinx-mathjax-offline
      - sphinx.ext.autodoc
      - widgets
      - notebooks
      - passages
      - results_as_data
      - signatures
    include_patterns: ["book/**"]
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [[book.js, {defer: defer}]]
    templates_path: [book/_templates]
    html_context:
      default_mode: auto # follow the reader's light or dark setting
    html_theme_options:
      home_page_in_toc: true
      use_download_button: true
      show_toc_level: 2
      search_bar_text: Search this book
    numfig_format: {figure: Figure %s} # "Fig." is kept for the papers' figures
    nb_render_markdown_format: myst
    myst_heading_anchors: 3
    bibtex_reference_style: author_year
    python_use_unqualified_type_names: true
    python_maximum_signature_line_length: 70
    nitpick_ignore_regex: [["py:class", "(?!hyperstrip).*|.*Cells"]] # only our own types are linked
    autodoc_member_order: bysource
    add_module_names: false

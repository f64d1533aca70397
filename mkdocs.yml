site_name: pll-jax
site_description: Partial-label learning in JAX
site_dir: build/site

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

# `make results` leaves more files in docs/results than the page and its figures.
exclude_docs: |
  *.py
  __pycache__/
  /results/*.*
  /results/*/
  !/results/report.md
  !/results/leaderboard/figures/ranks.png
  !/results/figures/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: public
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - Tutorials:
      - tutorials/papers.md
      - tutorials/jax.md
      - tutorials/study.md
      - tutorials/terms.md
      - tutorials/own-data.md
      - tutorials/annotators.md
  - How to:
      - how-to/install.md
      - how-to/files.md
      - how-to/data.md
      - how-to/estimator.md
      - how-to/evaluate.md
      - how-to/studies.md
      - how-to/runs.md
      - how-to/networks.md
      - how-to/own-method.md
      - how-to/scale.md
  - Methods:
      - methods/causalpll.md
      - methods/causalpll_plus.md
      - methods/mgpll.md
      - methods/baselines.md
      - methods/recent.md
      - methods/auto.md
      - methods/annotators.md
      - methods/tandem.md
      - methods/mixture_vae.md
  - Measurements:
      - results/report.md
      - speed.md
  - Reference:
      - reference/pll_jax.md
      - reference/losses.md
      - reference/methods.md
      - reference/files.md
  - architecture.md

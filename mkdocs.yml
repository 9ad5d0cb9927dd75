site_name: xprof_tags
use_directory_urls: false  # so that the built manual also opens from a folder
exclude_docs: |
  requirements.txt
  *.py
  __pycache__/

theme:
  name: material
  font: false  # The theme would load its fonts from another host.
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # The source is only read, so no framework is needed.
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            extensions: [docs/griffe_examples.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Guide:
      - guide/getting-started.md
      - guide/annotate.md
      - guide/port.md
      - guide/slow-loader.md
      - guide/gpu.md
      - guide/memory.md
      - guide/many-ranks.md
      - guide/compare.md
      - guide/leave-it-on.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/api.md
      - reference/report.md
      - reference/diff.md
      - reference/auto.md
      - reference/trainers.md
      - reference/gpu.md
      - reference/long-runs.md
      - reference/frameworks.md
      - reference/plug-ins.md
      - reference/porting.md
      - reference/side-effects.md
      - reference/formats.md
      - reference/performance.md
      - reference/troubleshooting.md
  - Internals:
      - internals/architecture.md
      - internals/methods.md

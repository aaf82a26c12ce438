site_name: zfit_relkde
theme: readthedocs
nav:
  - Getting started: index.md
  - templates.md
  - fits.md
  - efficiencies.md
  - sweights.md
  - yields.md
  - systematics.md
  - searches.md
  - toys.md
  - amplitudes.md
  - phase-spaces.md
  - estimators.md
  - files.md
  - Formulas and cuts: formulas.md
  - tutorials.md
  - migrating.md
  - method.md
  - benchmarks.md
  - limits.md
  - api.md
  - architecture.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            filters: ["!^_", "^__call__$", "!^(region|function|integral|evaluator|resampler|state|get_state|from_state)$"]
            members_order: source
            merge_init_into_class: true
            docstring_options:
              warnings: false

site_name: stabletrain
site_description: Fine-tune diffusion world models for stability, and measure it.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            merge_init_into_class: true
            members_order: source
validation:
  omitted_files: warn
  anchors: warn
  absolute_links: warn
  unrecognized_links: warn
nav:
  - Home: index.md
  - Getting started: [install.md, table1.md, glossary.md, status.md]
  - Scoring: [scores.md, replay.md, reports.md, loopnav.md, other-models.md, play.md]
  - Fine-tuning: [memory.md, scene-memory.md, methods.md, training.md, partial.md, running.md, sweeps.md, sharding.md, sharing.md]
  - Models and data: [diamond.md, diffusion-forcing.md, oasis.md, nwm.md, wan.md, own-data.md, doom.md, arena.md]
  - Measurements: [results.md, results-bare.md, speed.md]
  - Building on it: [python.md, plugins.md, backbone.md, architecture.md]
  - Reference: [settings.md, api.md]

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
  - Tutorials: [tutorial.md, new-game.md]
  - How-to guides: [models.md, own-data.md, training.md, sweeps.md, play.md, other-models.md, loopnav.md, python.md, plugins.md, backbone.md]
  - Ideas: [scores.md, memory.md, methods.md]
  - Reference: [results.md, status.md, doom.md, settings.md, api.md, architecture.md]

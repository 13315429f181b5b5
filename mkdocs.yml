site_name: plrjax
site_description: Curricula and experience replay for reinforcement learning in JAX
use_directory_urls: false  # So that the site also opens from a folder.
exclude_docs: |
  *.py
  __pycache__/
extra_css: [assets/style.css]
extra: {polyfills: [assets/iframe-worker.js]}

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]

markdown_extensions:
  - attr_list
  - docs.hooks:Examples
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - offline
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks.py]
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            docstring_section_style: list
            filters: public
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_attribute_values: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - index.md
      - start/tutorial.md
      - start/choosing.md
      - start/examples.md
      - start/from-jaxued.md
      - start/from-syllabus.md
  - Guides:
      - guides/curricula.md
      - guides/environments.md
      - guides/your-trainer.md
      - guides/suites.md
      - guides/physics.md
      - guides/trl.md
      - guides/sb3.md
      - guides/outside-jax.md
      - guides/training.md
      - guides/results.md
      - guides/experiments.md
      - guides/devices.md
      - guides/add-a-method.md
  - Methods:
      - methods/rewind.md
      - methods/forecast.md
      - methods/plr.md
      - methods/samplers.md
      - methods/scores.md
      - methods/teachers.md
      - methods/task-lists.md
      - methods/combining.md
      - methods/paired.md
      - methods/replay.md
      - methods/streams.md
      - methods/multi-task.md
  - Reference:
      - reference/learning.md
      - reference/speed.md
      - reference/tasks.md
      - reference/limits.md
      - reference/glossary.md
      - reference/papers.md
      - reference/development.md
      - API:
          - reference/api/plrjax.md
          - reference/api/curricula.md
          - reference/api/your-loop.md
          - reference/api/levels.md
          - reference/api/scores.md
          - reference/api/rewind.md
          - reference/api/tasks.md
          - reference/api/teachers.md
          - reference/api/combining.md
          - reference/api/replay.md
          - reference/api/parts.md
          - reference/api/plrjax.envs.md
          - reference/api/plrjax.envs.maze.md
          - reference/api/plrjax.agents.md
          - reference/api/plrjax.training.md
          - reference/api/plrjax.runs.md
          - reference/api/plrjax.host.md
          - reference/api/plrjax.host.gymnasium.md
          - reference/api/plrjax.host.torch.md
          - reference/api/plrjax.host.trl.md
          - reference/api/plrjax.host.sb3.md

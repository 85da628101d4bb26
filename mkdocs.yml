# The manual as a site. Zensical builds it, with `make docs`.
site_name: nightseg
site_description: Segment street scenes at night with models trained only on daytime labels
docs_dir: build/pages  # `make site` gathers them
site_dir: build/site
use_directory_urls: false  # so that the site opens from the disk

theme:
  font: false  # nothing is fetched from another host
  features: [content.code.copy, navigation.sections]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Home: README.md
  - tutorial.md
  - Use a model:
      - segmenting.md
      - video.md
      - python.md
      - serving.md
      - evaluating.md
      - deploying.md
  - Improve a model:
      - teaching.md
      - adapting.md
      - labelling.md
      - training.md
  - Look up:
      - reference/commands.md
      - reference/python.md
      - reference/recipes.md
      - inputs.md
      - data.md
      - models.md
      - open.md
      - accuracy.md
      - speed.md
      - licences.md
  - Research:
      - invariants.md
      - papers.md
      - studies.md
  - Project:
      - CONTRIBUTING.md
      - CHANGELOG.md

# micromamba create -f environment.yml, or conda env create; then: make book ENV=
# For a GPU, replace pytorch-cpu with pytorch-gpu.
name: hyperstrip
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch-cpu
  - torchvision
  - matplotlib-base
  - seaborn-base
  - shapely>=2.1
  - pandas
  - numba
  - pip
  - pip:
      # jupyter-book, papermill, nbval and the rest, as pyproject.toml lists them
      - -e .[dev]

# In the checkout: conda env create --file environment.yml (or: micromamba create --file environment.yml)
name: richseg
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - --constraint requirements/tested.txt
      - --editable .[test]

# conda env create -f environment.yml && conda activate slm-lab
name: slm-lab
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - cxx-compiler
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .

# conda env create -f environment.yml && conda activate slm-lab
name: slm-lab
channels:
  - conda-forge
dependencies:
  - python=3.11  # the version that constraints.txt was made for; the newest may have no wheels for its pins
  - cxx-compiler
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .

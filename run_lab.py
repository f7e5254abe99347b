"""python run_lab.py FILE NAME MODE: the same as `slm-lab run FILE NAME MODE`."""

import sys

from slm_lab.__main__ import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])

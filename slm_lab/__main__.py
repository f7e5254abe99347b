from slm_lab.cli import main

main()

from dgsweep.cli import main

main()

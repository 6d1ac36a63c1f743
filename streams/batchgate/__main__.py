from batchgate.cli import main

main(prog_name="batchgate")

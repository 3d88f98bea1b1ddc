"""`python -m linucb_check`, for when the command is not on the PATH."""

from linucb_check.cli import main

if __name__ == "__main__":
    main(prog_name="linucb-check")

"""The process around the command line."""

import atexit
import gc

from nightseg import cli


def main() -> None:
    # Importing PyTorch makes a million lasting objects. Searching them for cycles, then and at exit, takes a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    cli.main()


if __name__ == "__main__":
    main()

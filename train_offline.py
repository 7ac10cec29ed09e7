"""Trains many seeds at once on a dataset, exactly as `jaxrl offline` does. See --help."""

import sys

from jaxrl.cli import main

if __name__ == "__main__":
    sys.exit(main(["offline", *sys.argv[1:]]))

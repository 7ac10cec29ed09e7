"""Trains many seeds at once in an environment, exactly as `jaxrl train` does. See --help."""

import sys

from jaxrl.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

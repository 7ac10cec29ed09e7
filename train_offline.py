"""Offline training of many seeds at once. The same as `jaxrl offline`; see --help."""

import sys

from jaxrl.cli import main

if __name__ == "__main__":
    sys.exit(main(["offline", *sys.argv[1:]]))

"""Online training of many seeds at once. The same as `jaxrl train`; see --help."""

import sys

from jaxrl.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

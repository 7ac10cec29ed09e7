"""Makes `python -m jaxrl` run the `jaxrl` command."""

import sys

from jaxrl.cli import main

sys.exit(main())

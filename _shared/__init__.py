"""Code that skills share. This file must parse on any Python 3, so that an old one gets a clear refusal."""

import sys

VERSION = "0.3.0"
OLDEST_PYTHON = (3, 11)

if sys.version_info < OLDEST_PYTHON:
    sys.stderr.write(
        "error: " + sys.executable + " is Python " + sys.version.split()[0] + "; the skills need 3.11 or newer\n"
        "remedy: start the script with a newer Python, such as python3.11\n"
    )
    raise SystemExit(2)

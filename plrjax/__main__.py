"""``python -m plrjax`` is the ``plrjax`` command."""

import sys

from plrjax.cli import main

if __name__ == "__main__":
    sys.exit(main())

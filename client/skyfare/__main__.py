import sys

from skyfare.cli import main

sys.exit(main())

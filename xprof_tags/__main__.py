import sys

from xprof_tags.cli import main

if __name__ == "__main__":
    sys.exit(main())

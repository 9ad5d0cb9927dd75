"""Prints the automatic colour of a name. Usage: NAME"""

import sys

from xprof_tags import colors

print(colors.for_name(sys.argv[1]))

"""`xprof-tags`, but it gives up after 2 s instead of 10 on a job that can no longer answer."""

import sys

from xprof_tags import cli
from xprof_tags.cli.capture import recording

recording._SILENCE_AFTER_FAULT_S = 2
sys.exit(cli.main())

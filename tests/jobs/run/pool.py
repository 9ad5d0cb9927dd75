"""Does its work in a pool, whose start method is the argument."""

import multiprocessing
import sys

import xprof_tags

work = xprof_tags.annotate(abs)
prof = xprof_tags.Profiler()
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        for _ in prof.steps(range(4)):
            pool.map(work, range(10))
        pool.close()
        pool.join()

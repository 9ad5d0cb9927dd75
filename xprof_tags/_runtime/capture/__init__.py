"""The job's side of `xprof-tags capture`, and the files through which the two sides talk."""

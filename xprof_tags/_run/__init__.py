"""`xprof-tags run`: plans a job, runs it, and explains what is missing from its capture."""

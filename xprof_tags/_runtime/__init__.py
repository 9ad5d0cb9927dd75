"""What runs inside the job: the window, its session, the ranges and the workers."""

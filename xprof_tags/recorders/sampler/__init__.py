"""A small program that samples a job's Python stacks from outside, by reading its memory.

A sampler inside the job would get the GIL only when the training thread lets go of it, and so would
miss the code that holds it. This one needs no GIL and sends no signal. The job opens its own memory
for reading and passes the open file, so no right to trace processes is needed.

It runs in a Python of its own, without `site`, and imports this folder as `sampler`. So these
modules may import only the standard library and each other.

| module        | job                                                         |
|---------------|-------------------------------------------------------------|
| `main`        | takes the samples, and talks to `recorders/lines.py`        |
| `layout`      | finds out where this Python keeps its threads and frames    |
| `stacks`      | reads a thread's stack from another process                 |
| `scheduling`  | helps it to share a core with the job                       |
| `user_lines`  | chooses the line that a stack counts for                    |
| `source_text` | gives a line's text, without its string literals            |
"""

"""The cells of a notebook that looks at a run while it is under way, and at its end."""

# %%
from xprof_tags import Profiler, analysis

prof = Profiler(enabled=True, backend="nvtx")


def train(count):
    for _ in prof.steps(range(count)):
        with prof.range("<forward>"):
            pass


# %%
train(5)
analysis.Report(prof.files)

# %%
train(3)
prof.close()
print(analysis.Report(prof.files))

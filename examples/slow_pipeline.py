"""A data pipeline with one slow transform, which the report names. It needs no framework.

xprof-tags run --steps 2:20 -- python examples/slow_pipeline.py
"""

import multiprocessing

import numpy as np

import xprof_tags


class Flip:
    def __call__(self, image):
        return image[:, ::-1]


class Denoise:
    """The planted fault: a median filter in a Python loop."""

    def __call__(self, image):
        return np.stack([np.median(image[max(y - 2, 0) : y + 3], 0) for y in range(len(image))])


class Normalize:
    def __call__(self, image):
        return (image - image.mean()) / image.std()


TRANSFORMS = xprof_tags.annotate([Flip(), Denoise(), Normalize()], recursive=True)


@xprof_tags.range()
def make_batch(seed):
    images = list(np.random.default_rng(seed).random((16, 64, 64)))
    for transform in TRANSFORMS:
        images = [transform(image) for image in images]
    return np.stack(images).reshape(16, -1)


if __name__ == "__main__":
    prof, weights = xprof_tags.Profiler(), np.zeros(64 * 64)
    with multiprocessing.Pool(2) as pool:
        for _, batch in prof.steps(pool.imap(make_batch, range(24))):
            with prof.range("forward", "blue1"):
                error = batch @ weights - 1
            with prof.range("optimizer", "green1"):
                weights -= 1e-4 * error @ batch

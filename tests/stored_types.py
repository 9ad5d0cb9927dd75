"""The user's own classes and functions that the stored pickles refer to. Don't rename them."""


def double(value):
    return 2 * value


class Flip:
    def __call__(self, row):
        return row[::-1]


class Dataset:
    def __getitem__(self, index):
        return index


class Store:
    def read(self):
        return "read"

    def write(self):
        return "written"


class Compose:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, value):
        for transform in self.transforms:
            value = transform(value)
        return value

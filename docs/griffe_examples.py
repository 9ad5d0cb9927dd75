"""Has the API reference show each docstring's `Example:` section as code."""

import griffe


class ExamplesAsCode(griffe.Extension):
    """Griffe reads doctests only under `Examples:`, and takes the singular for prose."""

    def on_instance(self, *, obj, **kwargs):
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

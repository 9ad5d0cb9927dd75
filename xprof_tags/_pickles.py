"""Every private name that a pickle may refer to. Add names here, and never remove one.

New pickles refer to this module: see `stored_in_pickles`. Those of the first release refer to
modules that have since moved, so this module also answers to their names.
"""

import sys

from xprof_tags._annotate.functions import Label
from xprof_tags._annotate.layers import LayerTags
from xprof_tags._annotate.old_pickles import (
    LayerCall,
    LayerCallWithBackward,
    after_forward,
    before_forward,
    rebuild,
)
from xprof_tags._annotate.wrappers import stand_in
from xprof_tags._profiler import restore_profiler
from xprof_tags._routing.ranges import DeferredRange
from xprof_tags._routing.router import MUTE, ROUTER
from xprof_tags._settings.config import ConfigError, Settings

__all__ = [
    "MUTE",
    "ROUTER",
    "ConfigError",
    "DeferredRange",
    "HookTagger",
    "Label",
    "LayerCall",
    "LayerCallWithBackward",
    "LayerTags",
    "Settings",
    "Tagger",
    "WatchedCall",
    "after_forward",
    "before_forward",
    "rebuild",
    "restore_profiler",
    "stand_in",
]


class Tagger:
    """A `LayerTags` of the first release holds one of these, which is no longer used."""


HookTagger = Tagger
WatchedCall = LayerCallWithBackward

_FORMER_MODULES = (
    "xprof_tags._config",
    "xprof_tags._functions",
    "xprof_tags._instances",
    "xprof_tags._layer_calls",
    "xprof_tags._layers",
    "xprof_tags._ranges",
    "xprof_tags._router",
    "xprof_tags._wrappers",
    "xprof_tags_torch.backward",
    "xprof_tags_torch.layers",
)
sys.modules.update(dict.fromkeys(_FORMER_MODULES, sys.modules[__name__]))

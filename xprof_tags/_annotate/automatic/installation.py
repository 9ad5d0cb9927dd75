"""Puts the wrappers on the frameworks' functions, and takes them off."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, GeneratorType

from xprof_tags._annotate.automatic import loaders
from xprof_tags._annotate.automatic.tagger import Tagger
from xprof_tags._annotate.automatic.wrappers import Wrappers
from xprof_tags._annotate.patches import Function, Patches
from xprof_tags._annotate.sources import RangeSource
from xprof_tags._base import log, run_journal
from xprof_tags._base.import_hook import AfterImport
from xprof_tags._settings import registry

#: A search for loaders' classes takes milliseconds, and each step may make an optimizer.
_MOST_SEARCHES = 5


class _Framework:
    """The wrappers on one framework."""

    def __init__(self, wrappers: Wrappers, on_new_optimizer: Callable[[], None]) -> None:
        self.wrappers = wrappers
        self.layer_classes = tuple(owner for owner, _ in wrappers.hooks.layer_calls)
        self.loop = wrappers.patches
        self.constructors = Patches()
        self._on_new_optimizer = on_new_optimizer
        self._searches = 0

    def patch(self, *, may_have_optimizers: bool) -> None:
        wrappers, hooks = self.wrappers, self.wrappers.hooks
        self._searches = 0
        wrappers.install()
        self.patch_new_classes()
        self.loop.add(hooks.saves, wrappers.save)
        self.loop.add(hooks.graph_calls, wrappers.graph_call)
        only_if = wrappers.is_outermost if hooks.compiler_reads_layer_class else None
        self.loop.add(hooks.layer_calls, wrappers.layer_call, only_if)
        for owner, name in hooks.copy_calls:
            wrap_copy = functools.partial(wrappers.copy, name=name)
            self.loop.add([(owner, name)], wrap_copy, functools.partial(wrappers.sees_copy, owner))
        wrap_constructor = functools.partial(wrappers.constructor, then=self._optimizer_was_made)
        self.constructors.add(hooks.optimizer_constructors, wrap_constructor)
        if may_have_optimizers:
            wrappers.watch_all_optimizers()

    def patch_new_classes(self) -> None:
        """Wrap what the program may define or import after the framework itself."""
        wrappers, hooks = self.wrappers, self.wrappers.hooks
        self._searches += 1
        wrap_loader = functools.partial(wrappers.loader, watch_iterator=self._watch_iterator)
        self.loop.add(hooks.loaders, functools.partial(wrap_loader, is_wrapper=False))
        others = (*loaders.with_overrides(hooks.loaders), *loaders.possible_wrappers())
        self.loop.add(others, functools.partial(wrap_loader, is_wrapper=True))
        self.loop.add(loaders.with_overrides(hooks.fetches), wrappers.fetch)
        self.loop.add(loaders.dali_fetches(), wrappers.fetch)

    def _watch_iterator(self, iterator: object) -> bool:
        """Return whether a wrapper's iterator can be watched. A `map`, for one, can't."""
        owner = next((each for each in type(iterator).__mro__ if "__next__" in vars(each)), None)
        if owner is None or not type(iterator).__weakrefoffset__:
            return False
        if is_python := type(vars(owner)["__next__"]) is FunctionType:
            wrap = functools.partial(self.wrappers.fetch, has_other_uses=True)
            self.loop.add([(owner, "__next__")], wrap)
        return is_python or owner is GeneratorType

    def _optimizer_was_made(self, optimizer: object) -> None:
        self._on_new_optimizer()
        if self.wrappers.tagger.is_on:
            if self._searches < _MOST_SEARCHES:
                self.patch_new_classes()
            self.wrappers.watch(optimizer)


def _is_being_imported(module: str) -> bool:
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return bool(getattr(spec, "_initializing", False))


class Installation:
    """Keeps the wrappers on every framework in use, also on one that is imported later."""

    def __init__(self, router: RangeSource) -> None:
        self.tagger = Tagger(router)
        #: By backend name. It is None for a backend that can't be watched.
        self._frameworks: dict[str, _Framework | None] = {}
        self._import_hook: AfterImport | None = None
        self._is_wanted = False
        self._waits_for_training = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.tagger.forget_after_fork)

    def turn_on(self) -> None:
        """This is called at each step, and does little if tagging is on already."""
        if not self._is_wanted:
            self._is_wanted, self._waits_for_training = True, False
            self.tagger.turn_on()
            modules = set().union(*registry.backend_modules().values())
            self._import_hook = AfterImport(modules, self._patch)
            self._import_hook.install()
            self._patch()
        self.tagger.window_changed()

    def turn_off(self, *, until_training: bool = False) -> None:
        """Take the wrappers off.

        With `until_training`, steps of inference that have used up the window may yet prove to
        be a validation. The constructors of optimizers then stay wrapped.
        """
        if not self._is_wanted and (until_training or not self._waits_for_training):
            return
        self._waits_for_training = until_training and self.tagger.has_found_only_inference()
        self._is_wanted = False
        self.tagger.turn_off()
        if self._import_hook is not None:
            self._import_hook.remove()
        for name, framework in reversed(self._frameworks.items()):
            with _reporting_failure(name):
                if framework is not None and not framework.wrappers.hooks.has_compiled_code():
                    framework.loop.remove()
                    if not self._waits_for_training:
                        framework.constructors.remove()

    def as_layer_call(self, layer: object, function: Function) -> Function:
        """`function`, which calls `layer` in ranges of its own, as a call that is watched."""
        if self.tagger.current_call is None:
            for framework in self._frameworks.values():
                if framework is not None and isinstance(layer, framework.layer_classes):
                    return framework.wrappers.layer_call(function)
        return function

    def _on_new_optimizer(self) -> None:
        if self._waits_for_training:
            self.tagger.steps.restart()
            self.turn_on()

    def _patch(self, just_imported: str | None = None) -> None:
        """Patch the frameworks in use, or after an import only those that are new."""
        modules = registry.backend_modules()
        for name in registry.names_in_use() if self._is_wanted else ():
            if just_imported is not None and name in self._frameworks:
                continue
            # A backend may be what imports its framework. Its own import then ends here too.
            if any(each != just_imported and _is_being_imported(each) for each in modules[name]):
                continue
            with _reporting_failure(name):
                if name not in self._frameworks:
                    self._frameworks[name] = None
                    self._frameworks[name] = self._load(name)
                if (framework := self._frameworks[name]) is not None:
                    self._patch_one(framework, may_have_optimizers=just_imported is None)

    def _patch_one(self, framework: _Framework, *, may_have_optimizers: bool) -> None:
        try:
            framework.patch(may_have_optimizers=may_have_optimizers)
        except Exception:
            # With only some of its calls in sight, a loop would be cut into the wrong steps.
            framework.loop.remove()
            framework.constructors.remove()
            raise
        run_journal.note(run_journal.WATCHING)

    def _load(self, name: str) -> _Framework | None:
        backend = registry.load(name)
        if (hooks := backend.loop_hooks()) is None:
            log.warn_once(
                f"no loop hooks {name}",
                f"The {name} backend has no automatic tagging, so its loops need annotations.",
            )
            return None
        wrappers = Wrappers(self.tagger, hooks, backend.deferred_errors)
        return _Framework(wrappers, self._on_new_optimizer)


@contextmanager
def _reporting_failure(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        version = getattr(sys.modules.get(name), "__version__", "")
        log.warn_once(
            f"loop hooks {name}",
            f"Automatic tagging doesn't work with {name} {version} ({log.cause(error)}). "
            "Annotate the loop instead.",
        )

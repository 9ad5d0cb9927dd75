"""The wrappers that tell the tagger of a framework's other calls: its layers and its loaders."""

from __future__ import annotations

import inspect
import opcode
import sys
from collections.abc import Callable, Iterator
from types import FrameType, GeneratorType
from typing import Any

from xprof_tags._annotate.automatic import loaders
from xprof_tags._annotate.automatic.observer import COUNTING
from xprof_tags._annotate.automatic.tagger import Tagger
from xprof_tags._annotate.automatic.training_wrappers import TrainingWrappers
from xprof_tags._annotate.patches import Function
from xprof_tags._base import compile_guard
from xprof_tags.backend import LoopHooks

#: The instruction with which a `for` statement asks for an iterator.
_GET_ITER = opcode.opmap["GET_ITER"]


class Wrappers(TrainingWrappers):
    """All of automatic tagging's wrappers for one framework."""

    def __init__(
        self, tagger: Tagger, hooks: LoopHooks, users_errors: tuple[type[Exception], ...]
    ) -> None:
        super().__init__(tagger, hooks, users_errors)
        self.tagger = tagger
        self._is_at = self._hide(_is_at)
        self._hide(Wrappers._stand_in_for)
        hooks.hide_from_compiler(Wrappers.sees_copy, with_callees=True)

    def is_outermost(self, layer: object) -> bool:
        return self.tagger.current_call is None and not compile_guard.compiling()

    def layer_call(self, original: Function) -> Function:
        tagger, observe = self.tagger, self._observe

        def call_layer(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling() or tagger.current_call is not None:
                # Every inner layer comes this way, and a call without `*` costs a third less.
                if len(args) == 2 and not kwargs:
                    return original(args[0], args[1])
                return original(*args, **kwargs)
            return observe(tagger.begin_layer_call, args[:1], original, args, kwargs)

        return self._hide(call_layer)

    def graph_call(self, original: Function) -> Function:
        tagger, observe = self.tagger, self._observe

        def run_graph(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling() or tagger.current_call is not None:
                return original(*args, **kwargs)
            return observe(tagger.begin_graph_call, (args, kwargs), original, args, kwargs)

        return self._hide(run_graph)

    def sees_copy(self, owner: type, tensor: object) -> bool:
        """A tensor's subclass may know the method by its identity, and so must get the original."""
        is_outermost = type(tensor) is owner and self.is_outermost(tensor)
        return is_outermost and not self.hooks.is_building_graph()

    def copy(self, original: Function, name: str) -> Function:
        tagger, observe = self.tagger, self._observe

        def copy_tensor(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling() or tagger.current_call is not None:
                return original(*args, **kwargs)
            details = args[0], name, (*args[1:], *kwargs.values())
            return observe(tagger.begin_copy, details, original, args, kwargs)

        return self._hide(copy_tensor)

    def save(self, original: Function) -> Function:
        tagger, tell = self.tagger, self._tell

        def save(*args: Any, **kwargs: Any) -> Any:
            if not compile_guard.compiling():
                tell(tagger.note_save)
            return original(*args, **kwargs)

        return self._hide(save)

    def fetch(self, original: Function, *, has_other_uses: bool = False) -> Function:
        """With `has_other_uses`, only the iterators that a loader has returned give batches."""
        tagger, observe = self.tagger, self._observe
        begin = tagger.begin_fetch_if_known if has_other_uses else tagger.begin_fetch

        def fetch_batch(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling() or tagger.current_call is not None:
                return original(*args, **kwargs)
            return observe(begin, args[:1], original, args, kwargs)

        return self._hide(fetch_batch)

    def loader(
        self, original: Function, watch_iterator: Callable[[object], bool], *, is_wrapper: bool
    ) -> Function:
        """`original` is an `__iter__`. `is_wrapper` says that it isn't the framework's own."""
        tagger, observe, tell, hooks = self.tagger, self._observe, self._tell, self.hooks
        classes = tuple(owner for owner, _ in hooks.loaders if isinstance(owner, type))
        is_generator = inspect.isgeneratorfunction(original)

        def iterate(loader: object) -> Any:
            # While steps are only counted, an iterator may still last until the window opens.
            if compile_guard.compiling() or tagger.current_call not in (None, COUNTING):
                return original(loader)
            if (inner := tell(loaders.loader_in, loader, classes)) is None:
                return original(loader)
            tell(tagger.prefer_main_thread)  # A loader's own thread may call layers at once.
            if inner is loader and not is_generator and tell(hooks.starts_workers, loader):
                iterator = observe(
                    tagger.begin_starting_workers, (loader,), original, (loader,), {}
                )
            else:
                iterator = original(loader)
            if is_wrapper and not tell(watch_iterator, iterator):
                return iterator  # Only the fetches inside it can be seen.
            # A generator's `__next__` can't be wrapped. An iterator that is kept doesn't show when
            # a loop leaves it, and a `for` statement can't tell if another stands in for it.
            is_kept = iterator is loader or tell(hooks.keeps_iterator, inner)
            needs_stand_in = type(iterator) is GeneratorType or (
                is_kept and self._is_at(_GET_ITER, sys._getframe().f_back)
            )
            tell(tagger.add_iterator, iterator, loader, not is_kept or needs_stand_in, is_wrapper)
            tell(tagger.note_batch_size, loader, tell(hooks.batch_size, inner))
            return self._stand_in_for(iterator) if needs_stand_in else iterator

        return self._hide(iterate)

    def _stand_in_for(self, iterator: Iterator[Any]) -> Iterator[Any]:
        try:
            while True:
                # No variable holds the batch, which would keep it alive during the next fetch.
                yield self._observe(self.tagger.begin_fetch, (iterator,), next, (iterator,), {})
        except StopIteration:
            return
        finally:
            self._tell(self.tagger.leave_iterator, iterator)


def _is_at(instruction: int, frame: FrameType | None) -> bool:
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == instruction

"""The wrappers that tell the tagger of a framework's calls.

Each asks the compile guard before it reads any state, so a compiler sees only the call that is
passed on. Each also passes straight on a call that is made inside another.
"""

from __future__ import annotations

import inspect
import opcode
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, GeneratorType
from typing import Any

from xprof_tags._annotate.automatic import loaders
from xprof_tags._annotate.automatic.tagger import COUNTING, Call, Tagger
from xprof_tags._base import compile_guard
from xprof_tags.backend import LoopHooks

Function = Callable[..., Any]
#: The instruction with which a `for` statement asks for an iterator.
_GET_ITER = opcode.opmap["GET_ITER"]


class Wrappers:
    """Makes the wrappers for one framework."""

    def __init__(
        self, tagger: Tagger, hooks: LoopHooks, users_errors: tuple[type[Exception], ...]
    ) -> None:
        self.tagger = tagger
        self.hooks = hooks

        def tell(method: Function, *args: object) -> Any:
            """Call a method of the tagger. A fault in it must not reach the training loop."""
            try:
                return method(*args)
            except users_errors:  # With `sync`, a range's edge waits for the user's queued work.
                raise
            except Exception as error:
                tagger.fail(error)
                return None

        tell = hooks.hide_from_compiler(tell, with_callees=True)

        def observe(
            begin: Function, details: Any, function: Function, args: Any, kwargs: Any
        ) -> Any:
            """Run `function` between `begin(call, hooks, *details)` and the end of the call."""
            call = Call()
            try:
                tell(begin, call, hooks, *details)
                result = function(*args, **kwargs)
            except BaseException as error:
                if tagger.current_call is call or tagger.wrapper_fetch is call:
                    tagger.current_call = None
                    tell(tagger.end, call, error)
                raise
            if tagger.current_call is call or tagger.wrapper_fetch is call:
                tagger.current_call = None
                if call.has_range or call.optimizers is not None or call.batches is not None:
                    tell(tagger.end, call, None)
            return result

        self._tell = tell
        self._observe = self._hide(observe)
        self._is_at = self._hide(_is_at)
        self._hide(Wrappers._stand_in_for)

    def _hide(self, function: Function) -> Function:
        return self.hooks.hide_from_compiler(function, with_callees=False)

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

    def backward(self, original: Function) -> Function:
        tagger, observe = self.tagger, self._observe

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling() or tagger.current_call is not None:
                return original(*args, **kwargs)
            return observe(tagger.begin_backward, (), original, args, kwargs)

        return self._hide(run_backward)

    def graph_call(self, original: Function) -> Function:
        tagger, observe = self.tagger, self._observe

        def run_graph(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling() or tagger.current_call is not None:
                return original(*args, **kwargs)
            return observe(tagger.begin_graph_call, (args, kwargs), original, args, kwargs)

        return self._hide(run_graph)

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

    def constructor(self, original: Function, then: Callable[[object], None]) -> Function:
        tell = self._tell

        def construct(optimizer: object, /, *args: Any, **kwargs: Any) -> Any:
            result = original(optimizer, *args, **kwargs)
            if not compile_guard.compiling():
                tell(then, optimizer)
            return result

        return self._hide(construct)

    def update(self, original: Function, bound_to: object = None) -> Function:
        """`bound_to` is the optimizer, if `original` is its own attribute and not a method."""
        tagger, observe, tell = self.tagger, self._observe, self._tell
        owner = None if bound_to is None else weakref.ref(bound_to)
        first = 1 if owner is None else 0  # the index of the first argument after `self`
        watch_closure = self._watch_closure

        def update(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling() or not tagger.is_on:
                return original(*args, **kwargs)
            if tagger.current_call is COUNTING:
                return observe(tagger.begin_counted_update, (), original, args, kwargs)
            # A gradient scaler is given the optimizer.
            candidates = (owner and owner(), *args[:2], kwargs.get("optimizer"))
            if tagger.current_call is not None:
                tell(tagger.note_inner_update, candidates)
                return original(*args, **kwargs)
            has_closure = True
            if callable(kwargs.get("closure")):
                kwargs["closure"] = tell(watch_closure, kwargs["closure"])
            elif len(args) == first + 1 and callable(args[first]):
                args = (*args[:first], tell(watch_closure, args[first]))
            else:
                has_closure = False
            return observe(tagger.begin_update, (candidates, has_closure), original, args, kwargs)

        return self._hide(update)

    def _watch_closure(self, closure: Function) -> Function:
        """An optimizer's closure runs forward and backward, which aren't the optimizer's time."""
        tagger, tell = self.tagger, self._tell

        def run_closure(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling():
                return closure(*args, **kwargs)
            call = tell(tagger.pause_update)
            loss = closure(*args, **kwargs)
            if call is not None:
                tell(tagger.resume_update, call)
            return loss

        return self._hide(run_closure)


def _is_at(instruction: int, frame: FrameType | None) -> bool:
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == instruction

"""Wraps a framework's backward passes and updates, for automatic tagging and for the trainers.

Each wrapper asks the compile guard before it reads any state, so a compiler sees only the call that
is passed on. Each also passes straight on a call that is made inside another.
"""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any

from xprof_tags._annotate.automatic.observer import COUNTING, Call, Observer
from xprof_tags._annotate.patches import Function, Patches
from xprof_tags._base import compile_guard
from xprof_tags.backend import LoopHooks


class TrainingWrappers:
    """Tells an observer of one framework's backward passes and updates."""

    def __init__(
        self, observer: Observer, hooks: LoopHooks, users_errors: tuple[type[Exception], ...]
    ) -> None:
        self.observer = observer
        self.hooks = hooks
        self.patches = Patches()

        def tell(method: Function, *args: object) -> Any:
            """Call a method of the observer. A fault in it must not reach the training loop."""
            try:
                return method(*args)
            except users_errors:  # With `sync`, a range's edge waits for the user's queued work.
                raise
            except Exception as error:
                observer.fail(error)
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
                if observer.current_call is call or observer.wrapper_fetch is call:
                    observer.current_call = None
                    tell(observer.end, call, error)
                raise
            if observer.current_call is call or observer.wrapper_fetch is call:
                observer.current_call = None
                tell(observer.end, call, None, result)
            return result

        self._tell = tell
        self._observe = self._hide(observe)

    def _hide(self, function: Function) -> Function:
        return self.hooks.hide_from_compiler(function, with_callees=False)

    def install(self) -> None:
        """Wrap all but the optimizers, which `watch` takes one by one."""
        for replacement in self.hooks.replacements:
            self.patches.replace(*replacement)
        self.patches.add(self.hooks.backward_calls, self.backward)
        self.patches.add(self.hooks.update_calls, self.update)

    def watch(self, optimizer: object) -> None:
        for name in self.hooks.update_methods:
            # A learning-rate scheduler gives an optimizer a `step` of its own, which goes on
            # calling the function that the class had at that time.
            owners = (optimizer, *type(optimizer).__mro__)
            owner = next((each for each in owners if name in getattr(each, "__dict__", ())), None)
            if isinstance(owner, type):
                self.patches.add([(owner, name)], self.update)
            elif owner is not None:
                wrap = functools.partial(self.update, bound_to=optimizer)
                self.patches.add([(owner, name)], wrap)
        self.observer.add_optimizer(optimizer)

    def watch_all_optimizers(self) -> None:
        """This goes through all of the program's objects, so it takes a moment."""
        classes = tuple(self.hooks.optimizer_classes)
        # `isinstance` would read each object's `__class__`, which some proxies compute.
        for optimizer in [each for each in gc.get_objects() if issubclass(type(each), classes)]:
            self.watch(optimizer)

    def backward(self, original: Function) -> Function:
        observer, observe = self.observer, self._observe

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling() or observer.current_call is not None:
                return original(*args, **kwargs)
            return observe(observer.begin_backward, (kwargs,), original, args, kwargs)

        return self._hide(run_backward)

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
        observer, observe, tell = self.observer, self._observe, self._tell
        owner = None if bound_to is None else weakref.ref(bound_to)
        first = 1 if owner is None else 0  # the index of the first argument after `self`
        watch_closure = self._watch_closure

        def update(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling() or not observer.is_on:
                return original(*args, **kwargs)
            if observer.current_call is COUNTING:
                return observe(observer.begin_counted_update, (), original, args, kwargs)
            # A gradient scaler is given the optimizer.
            candidates = (owner and owner(), *args[:2], kwargs.get("optimizer"))
            if observer.current_call is not None:
                tell(observer.note_inner_update, candidates)
                return original(*args, **kwargs)
            has_closure = True
            if callable(kwargs.get("closure")):
                kwargs["closure"] = tell(watch_closure, kwargs["closure"])
            elif len(args) == first + 1 and callable(args[first]):
                args = (*args[:first], tell(watch_closure, args[first]))
            else:
                has_closure = False
            return observe(observer.begin_update, (candidates, has_closure), original, args, kwargs)

        return self._hide(update)

    def _watch_closure(self, closure: Function) -> Function:
        """An optimizer's closure runs forward and backward, which aren't the optimizer's time."""
        observer, tell = self.observer, self._tell

        def run_closure(*args: Any, **kwargs: Any) -> Any:
            if compile_guard.compiling():
                return closure(*args, **kwargs)
            call = tell(observer.pause_update)
            loss = closure(*args, **kwargs)
            if call is not None:
                tell(observer.resume_update, call)
            return loss

        return self._hide(run_closure)

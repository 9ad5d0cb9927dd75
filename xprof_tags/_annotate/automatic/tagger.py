"""Follows the training thread's calls, and gives each its step and its range."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Mapping, Sequence

from xprof_tags._annotate.automatic import loaders
from xprof_tags._annotate.automatic.call_sites import Site, Sites
from xprof_tags._annotate.automatic.observer import COUNTING, OFF, Call, Observer
from xprof_tags._annotate.automatic.phases import TO_DEVICE, Phase, Phases
from xprof_tags._annotate.automatic.records import Layer, Loader, Optimizer, Pass, Records
from xprof_tags._annotate.automatic.step_finder import EVALUATE, OPTIMIZER, StepFinder
from xprof_tags._annotate.automatic.steps import StepReporter
from xprof_tags._annotate.sources import RangeSource
from xprof_tags._base import log, run_journal
from xprof_tags._base.stack import thread
from xprof_tags._runtime import closing
from xprof_tags._runtime.window import Step
from xprof_tags._runtime.windows import WINDOWS
from xprof_tags.backend import LoopHooks

#: A `begin` method, and the wrapper's `tell` and `observe`.
_OWN_FRAMES = 3


class _EvaluationLoop(Phase):
    """Holds `evaluate` open between the calls of a `for` loop over a loader."""

    def __init__(self, batches: Pass) -> None:
        self.batches = batches


class Tagger(Observer):
    """Only the training thread changes its state, so it needs no lock."""

    def __init__(self, router: RangeSource) -> None:
        super().__init__()
        self._router = router
        self.steps = StepReporter(router.follow_window)
        #: The thread that is followed, and its id once it has run a backward pass or an update.
        self._thread: threading.Thread | None = None
        self._training_thread_id: int | None = None
        self._finder, self._sites = StepFinder(self.steps), Sites()
        self._phases = Phases(self._router)
        self._layers: Records[Layer] = Records()
        self._loaders: Records[Loader] = Records()
        self._passes: Records[Pass] = Records(on_delete=self._end_pass)
        self._evaluation_loop: _EvaluationLoop | None = None
        self._last_step_seen: Step | None = None
        self._has_seen_layer = False

    # Turning it on and off

    def turn_on(self) -> None:
        if self.steps.has_followed(WINDOWS.current):
            self._finder.forget_step()
        else:
            self._finder, self._sites = StepFinder(self.steps), Sites()
            self._phases = Phases(self._router)
        self._thread = self._training_thread_id = None
        self.current_call, self.is_on = None, True

    def turn_off(self) -> None:
        call, self.current_call, self.is_on = self.current_call, OFF, False
        for each in filter(None, (call, self.wrapper_fetch)):
            closing.close_if_open(each)
        self.wrapper_fetch = None
        self._end_evaluation_loop()
        if WINDOWS.sessions.current is not None:
            WINDOWS.sessions.current.set_repeat_check(None)

    def fail(self, error: Exception) -> None:
        log.warn_once(
            "automatic tagging",
            f"Automatic tagging failed ({log.cause(error)}), so it is off for the rest of this "
            "run. Annotate the loop instead.",
        )
        self.turn_off()

    def window_changed(self) -> None:
        step = None if WINDOWS.current is None else WINDOWS.current.step
        is_new = step is not None and step is not self._last_step_seen
        self._last_step_seen = step
        if self.current_call is COUNTING and not self.steps.is_far_from_window():
            self.current_call = None
        if is_new and thread.stack and self.steps.script_reports():
            self._phases.note_new_step()

    def has_found_only_inference(self) -> bool:
        return not self._finder.trains and not self.steps.script_reports()

    def forget_after_fork(self) -> None:
        self._thread = self._training_thread_id = self._evaluation_loop = None
        self.steps.forget()

    # The objects of the loop

    def add_optimizer(self, optimizer: object) -> None:
        self._finder.add_optimizer(optimizer)
        if self.current_call is COUNTING:
            self.current_call = None

    def add_iterator(
        self, iterator: object, loader: object, ends_with_loop: bool, is_wrapper: bool
    ) -> None:
        # An iterator that is known is the framework's own, unless a wrapper uses it again.
        known = self._passes.get(iterator)
        is_wrapped = is_wrapper and (known is None or known.is_wrapped)
        self.leave_iterator(iterator)
        record = self._record_of_loader(loader)
        self._passes.put(iterator, Pass(record, is_wrapped, ends_with_loop=ends_with_loop))

    def note_batch_size(self, loader: object, size: int | None) -> None:
        self._record_of_loader(loader).batch_size = size if type(size) is int else None

    def leave_iterator(self, iterator: object) -> None:
        if (batches := self._passes.get(iterator)) is not None:
            self._end_pass(batches)

    def _record_of_loader(self, loader: object) -> Loader:
        return self._loaders.get(loader) or self._loaders.put(loader, Loader())

    def _end_pass(self, batches: Pass) -> None:
        batches.is_under_way = False
        # The garbage collector may delete an iterator on any thread, and inside any call.
        loop, is_safe = self._evaluation_loop, self._thread is threading.current_thread()
        if loop is not None and loop.batches is batches and is_safe and self.current_call is None:
            self._end_evaluation_loop()

    # Calls

    def _make_current(self, call: Call, *, trains: bool) -> Site:
        """Make a call other than a fetch the current one, and return where it is."""
        if (fetch := self.wrapper_fetch) is not None and fetch.batches is not None:
            fetch.batches.loader.runs_training |= trains
            self.end(fetch, None)
        self.current_call, call.site = call, self._sites.here(_OWN_FRAMES)
        return call.site

    def begin_fetch(self, call: Call, hooks: LoopHooks, iterator: object) -> None:
        if self.current_call is not None or not self._is_followed(trains=False):
            return
        batches = self._passes.get(iterator)
        if batches is None or not batches.is_under_way:  # An iterator may be reset and used again.
            loader = self._record_of_loader(iterator) if batches is None else batches.loader
            is_wrapped = batches is not None and batches.is_wrapped
            batches = self._passes.put(iterator, Pass(loader, is_wrapped, ends_with_loop=False))
        if self.wrapper_fetch is not None or batches.loader.runs_training:
            self.current_call = None if batches.is_wrapped else call  # It gets no range.
            return
        site = self._sites.here(_OWN_FRAMES)
        self.current_call, call.batches, batches.is_in_loop = call, batches, bool(site.for_loop)
        gradients_off = not batches.trains and hooks.has_disabled_gradients()
        self._open(call, self._finder.fetch(site, batches, gradients_off=gradients_off))
        if batches.is_wrapped and self.current_call is call:
            self.current_call, self.wrapper_fetch = None, call

    def begin_fetch_if_known(self, call: Call, hooks: LoopHooks, iterator: object) -> None:
        if self._passes.get(iterator) is not None:
            self.begin_fetch(call, hooks, iterator)

    def begin_starting_workers(self, call: Call, hooks: LoopHooks, loader: object) -> None:
        is_outermost = self.current_call is None and self.wrapper_fetch is None
        if is_outermost and self._is_followed(trains=False):
            self.current_call = call
            batches = Pass(self._record_of_loader(loader), is_under_way=False)
            self._open(call, self._finder.start_workers(self._sites.here(), batches))

    def note_save(self) -> None:
        if self.current_call is None and self._thread is threading.current_thread():
            self._finder.save(self._sites.here())

    def begin_copy(
        self, call: Call, hooks: LoopHooks, tensor: object, method: str, arguments: Sequence[object]
    ) -> None:
        """A copy says nothing of where steps begin, so it is only tagged in one that is running."""
        window = WINDOWS.current
        is_in_step = window is not None and window.step is not None
        is_outermost = self.wrapper_fetch is None and self._evaluation_loop is None
        is_followed = window is not None and window.training_thread == thread.id
        if (
            is_in_step
            and is_outermost
            and is_followed
            and hooks.copies_to_device(tensor, method, arguments)
        ):
            self.current_call = call
            self._open(call, TO_DEVICE)

    def begin_layer_call(self, call: Call, hooks: LoopHooks, layer: object) -> None:
        if self._layers.get(layer) is None and not hooks.has_parameters(layer):
            return
        if not hooks.is_building_graph():
            self._begin_forward(
                call, layer, hooks.records_gradients(), hooks.is_in_eval_mode(layer)
            )

    def begin_graph_call(
        self, call: Call, hooks: LoopHooks, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        kind = hooks.graph_kind(*args, **kwargs)
        if kind in ("forward", "inference"):
            self._begin_forward(call, args[0], kind == "forward", kind == "inference")
        elif kind is not None and self._is_followed(trains=True):
            site = self._make_current(call, trains=True)
            call.optimizers = [] if kind == "iteration" else None
            self._open(call, self._finder.iteration(site, self._record_of_layer(args[0])))

    def _begin_forward(
        self, call: Call, layer: object, has_gradients: bool, in_eval_mode: bool
    ) -> None:
        if self._is_followed(trains=False):
            name = self._finder.layer_call(
                self._make_current(call, trains=False),
                self._record_of_layer(layer),
                has_gradients=has_gradients,
                in_eval_mode=in_eval_mode,
            )
            self._open(call, name)

    def _record_of_layer(self, layer: object) -> Layer:
        if not self._has_seen_layer:
            self._has_seen_layer = True
            run_journal.note(run_journal.SAW_LAYER)
        return self._layers.get(layer) or self._layers.put(layer, Layer())

    def begin_backward(self, call: Call, hooks: LoopHooks, options: Mapping[str, object]) -> None:
        if not hooks.is_building_graph() and self._is_followed(trains=True):
            self._open(call, self._finder.backward(self._make_current(call, trains=True)))

    def begin_update(
        self, call: Call, hooks: LoopHooks, candidates: Iterable[object], has_closure: bool
    ) -> None:
        if not hooks.is_building_graph() and self._is_followed(trains=True):
            site = self._make_current(call, trains=True)
            call.optimizers, call.has_closure = self._optimizers_among(candidates), has_closure
            if not has_closure:  # Otherwise, the range opens when the closure has returned.
                self._open(call, self._finder.update(site))

    def begin_counted_update(self, call: Call, hooks: LoopHooks) -> None:
        if self._is_followed(trains=True):
            self.current_call, call.optimizers, call.is_only_counted = call, [], True

    def pause_update(self) -> Call | None:
        call = self.current_call
        if (
            call is None
            or call.optimizers is None
            or self._thread is not threading.current_thread()
        ):
            return None
        self.current_call = None
        self._close(call, None)
        return call

    def resume_update(self, call: Call) -> None:
        if self.current_call is None:
            self.current_call = call
            self._open(call, OPTIMIZER)

    def note_inner_update(self, candidates: Iterable[object]) -> None:
        if (call := self.current_call) is not None and call.site is not None:
            call.optimizers = (call.optimizers or []) + self._optimizers_among(candidates)

    def _optimizers_among(self, candidates: Iterable[object]) -> list[Optimizer]:
        return self._finder.optimizers.of_any(candidates)

    def end(self, call: Call, error: BaseException | None, result: object = None) -> None:
        if call is self.wrapper_fetch:
            self.wrapper_fetch = None
        if call.has_range:
            self._close(call, error)
        if call.is_only_counted:
            self._finder.count_update()
            self._count_update()
        elif call.optimizers is not None and call.site is not None:
            if call.has_closure:
                self._finder.update(call.site)
            self._finder.updated(call.site, call.optimizers)
            if self._can_only_count():
                self._count_update()
        elif call.batches is not None and error is None:
            self._finder.found_batch(call.batches)
            self._count_samples(call.batches, result)
        elif call.batches is not None and isinstance(error, StopIteration):
            if call.batches.loader.shows_end is None:
                call.batches.loader.shows_end = True
            self._end_pass(call.batches)
            self._finder.found_no_batch(call.batches)

    def _count_samples(self, batches: Pass, batch: object) -> None:
        """With two loaders in a step, it isn't known which has the samples, so none count."""
        session = WINDOWS.paths.session
        if session is None or batches.evaluates:
            return
        is_first = self._finder.is_first_loader(batches)
        session.count(None, (is_first and loaders.samples_in(batch, batches.loader)) or math.nan)

    def _can_only_count(self) -> bool:
        finder = self._finder
        is_simple = finder.has_one_update_a_step and len(finder.optimizers) == 1
        return is_simple and self.steps.is_far_from_window()

    def _count_update(self) -> None:
        self._finder.forget_step()
        self.steps.count_step()
        if self.current_call is None and self._can_only_count():
            self.current_call = COUNTING

    def prefer_main_thread(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._is_followed(trains=False)

    def _is_followed(self, *, trains: bool) -> bool:
        """Whether this thread runs the loop. `trains` is true for backward passes and updates."""
        if threading.get_ident() == self._training_thread_id:
            return True
        current, followed = threading.current_thread(), self._thread
        if current is not followed:
            if not (trains or WINDOWS.role.may_be_main()):  # A loader's worker may call layers.
                return False
            is_free = followed is None or not followed.is_alive()
            has_better_claim = trains or current is threading.main_thread()
            if not is_free and (self._training_thread_id is not None or not has_better_claim):
                return False
            self._thread = current
        self._training_thread_id = current.ident if trains else None
        return True

    # Ranges

    def _open(self, call: Call, name: str) -> None:
        if (loop := self._evaluation_loop) is not None:
            if name == EVALUATE and loop.batches.is_under_way:
                return
            if loop.batches.is_under_way:
                loop.batches.loader.shows_end = False
            self._end_evaluation_loop()
        if not (self.is_on and WINDOWS.paths.may_record[0]):
            return
        script_reports = self.steps.script_reports()
        batches = self._finder.evaluation_pass() if name == EVALUATE else None
        if batches is None or not batches.will_show_end():
            call.has_range = self._phases.open(call, name, script_reports_steps=script_reports)
        else:
            loop = _EvaluationLoop(batches)
            if self._phases.open(loop, name, script_reports_steps=script_reports):
                self._evaluation_loop = loop

    def _close(self, call: Call, error: BaseException | None) -> None:
        if call.has_range:
            call.has_range = False
            closing.close_if_open(call, error)

    def _end_evaluation_loop(self) -> None:
        loop, self._evaluation_loop = self._evaluation_loop, None
        if loop is not None:
            closing.close_if_open(loop)

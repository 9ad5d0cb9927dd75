"""Decides where steps begin, and whether a call belongs to a step or to an evaluation.

A step is one turn of the training loop, or the turns that lead up to one update.

A range can't be renamed later, so each call is judged by what came before it. A batch that may be
for either begins a step. If it proves to be for evaluation, that step is discarded: its time is
then in no range, which is better than under a wrong name.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from xprof_tags._annotate.automatic.call_sites import Site
from xprof_tags._annotate.automatic.records import Layer, Optimizer, Pass, Records
from xprof_tags._annotate.automatic.training_loop import Correction, TrainingLoop
from xprof_tags._base import log

DATA, FORWARD, BACKWARD, OPTIMIZER = "data", "forward", "backward", "optimizer"
ITERATION, EVALUATE = "iteration", "evaluate"
_MOST_BACKWARD_PASSES = 10_000


class StepListener(Protocol):
    def begin(self, *, after_whole_step: bool) -> None:
        """Begin a step, which ends the running one. It is discarded unless `keep` follows."""

    def keep(self) -> None: ...
    def discard(self) -> None: ...
    def correct(self, correction: Correction) -> None: ...
    def note_end_of_loop(self) -> None:
        """The loop has been left, at some time since the running step's last call."""

    def end(self, *, is_whole: bool) -> None: ...
    def restart(self) -> None:
        """Discard the running step, and count from 0 again."""


@dataclass(slots=True)
class _Step:
    passes: set[Pass] = field(default_factory=set)
    batch_counts: dict[Pass, int] = field(default_factory=dict)
    layers: set[Layer] = field(default_factory=set)
    layers_without_gradients: set[Layer] = field(default_factory=set)
    is_all_in_eval_mode: bool = True
    has_gradients: bool = False
    #: Whether a layer has been called with gradients since the last backward pass.
    awaits_backward: bool = False
    backward_passes: int = 0
    is_updated: bool = False
    updated_by: set[Optimizer] = field(default_factory=set)


class StepFinder:
    """Is told of each outermost call as it begins, and returns the name of its range."""

    def __init__(self, listener: StepListener) -> None:
        self._listener = listener
        self._loop = TrainingLoop()
        self.optimizers: Records[Optimizer] = Records()
        #: Whether the program has made an optimizer or run a backward pass. If not, it infers.
        self.trains = False
        #: Whether counting the calls of the optimizer would have counted the steps so far.
        self.has_one_update_a_step = True
        self._has_optimizer = False
        self._updated_steps = 0
        #: Whether training steps fetch between a forward pass and its backward pass.
        self._fetches_before_backward = False
        #: Whether some turns only run the model, as when a policy acts. The last ones are no step.
        self._skips_backward = False
        self._step: _Step | None = None
        self._last_pass: Pass | None = None
        #: The layers of the evaluation that is under way.
        self._evaluated: set[Layer] = set()
        #: The layers that the next backward pass will train, and whether each is in eval mode.
        self._recorded: dict[Layer, bool] = {}

    def add_optimizer(self, optimizer: object) -> None:
        if self.optimizers.get(optimizer) is None:
            self.optimizers.put(optimizer, Optimizer())
            self._loop.note_new_optimizer()
        self._begin_training()
        self._has_optimizer = True

    def _begin_training(self) -> None:
        if not self.trains:  # What ran before was a trial of the model, or a validation.
            self._step, self.trains = None, True
            self._listener.restart()

    def forget_step(self) -> None:
        """Calls have gone unseen, so nothing is known of the step that is running."""
        self._step = self._last_pass = None

    def _move_to(self, site: Site) -> _Step | None:
        """Note where a call is, and return the running step. Leaving the loop ends that."""
        self._loop.move_to(site)
        if self._loop.was_just_left and (step := self._step) is not None:
            if not step.is_updated:
                self._listener.discard()  # Its update comes later, and a step is counted once.
            self._end_step()
        return self._step

    def save(self, site: Site) -> None:
        if self._loop.excludes(site):
            self._move_to(site)

    # Fetches

    def start_workers(self, site: Site, batches: Pass) -> str:
        name = self.fetch(site, batches, gradients_off=False)
        self._loop.note_starting_workers()
        return name

    def fetch(self, site: Site, batches: Pass, *, gradients_off: bool) -> str:
        step, previous, self._last_pass = self._move_to(site), self._last_pass, batches
        if self.trains and not batches.trains:
            loader = batches.loader
            if not loader.trains and (loader.evaluates or (gradients_off and batches.is_in_loop)):
                _mark_as_evaluation([batches])
            elif step and batches in step.passes and step.layers and not step.has_gradients:
                _mark_as_evaluation(step.passes)  # Nothing was learned from its last batch.
        if step and step.awaits_backward and batches in step.batch_counts:
            self._note_missing_backward(step, batches)
        if batches.evaluates:
            return self._evaluate()
        self._loop.note_fetch(site)
        if step is None or self._is_over(step) or (step.is_updated and not batches.loader.trains):
            if previous is not batches and previous and not previous.is_under_way:
                self._listener.note_end_of_loop()  # This is the next epoch's first batch.
            step = self._begin_step()
        step.passes.add(batches)
        return DATA

    def _note_missing_backward(self, step: _Step, batches: Pass) -> None:
        """A batch has had no backward pass. Either losses are summed, or this is an evaluation."""
        if not self.trains or step.backward_passes:
            return
        if batches.trains or not (self._updated_steps or step.is_all_in_eval_mode):
            self._fetches_before_backward = True
        elif not self._fetches_before_backward:
            _mark_as_evaluation([batches])
            batches.loader.evaluates_with_gradients = True
            self._listener.discard()

    def found_batch(self, batches: Pass) -> None:
        if (step := self._step) is not None:
            step.batch_counts[batches] = step.batch_counts.get(batches, 0) + 1

    def is_first_loader(self, batches: Pass) -> bool:
        """Whether it gave the running step its first batch."""
        first = None if self._step is None else next(iter(self._step.batch_counts), None)
        return first is not None and first.loader is batches.loader

    def found_no_batch(self, batches: Pass) -> None:
        # A loader that reads ahead runs out while a batch still waits, and then the step goes on.
        # But before the first update, such batches come from a pass that only looked at the data.
        # And a loop over a `zip` drops the batches that it has just taken from the other loaders.
        step = self._step
        if step is None or step.layers or step.has_gradients or batches.reads_ahead:
            return
        waiting = step.batch_counts
        if not (self._updated_steps and (batches in waiting if batches.is_in_loop else waiting)):
            self._end_step()

    # Layers

    def layer_call(
        self, site: Site, layer: Layer, *, has_gradients: bool, in_eval_mode: bool
    ) -> str:
        step = self._move_to(site)
        if has_gradients:
            self._recorded[layer] = in_eval_mode
        if self.trains and self._is_evaluation(layer, has_gradients, in_eval_mode):
            self._evaluated.add(layer)
            return self._evaluate()
        if step is None and self._loop.is_outside and not has_gradients:
            return FORWARD  # It comes between rounds of updates, as a policy's rollouts do.
        if step is None or self._layer_begins_step(step, layer, has_gradients):
            step = self._begin_step()
        step.layers.add(layer)
        step.is_all_in_eval_mode &= in_eval_mode
        if has_gradients:
            if self._updated_steps and step.awaits_backward and self._loop.has_turned():
                self._skips_backward = True
            step.has_gradients = step.awaits_backward = True
            self._loop.note_forward(site)
        else:
            step.layers_without_gradients.add(layer)
        if not self.trains or (has_gradients and not self._skips_backward):
            self._listener.keep()
        return FORWARD

    def _layer_begins_step(self, step: _Step, layer: Layer, has_gradients: bool) -> bool:
        if not self.trains:
            return layer in step.layers and not any(each.is_under_way for each in step.passes)
        return self._is_over(step) and (has_gradients or self._loop.has_turned())

    def _is_evaluation(self, layer: Layer, has_gradients: bool, in_eval_mode: bool) -> bool:
        step, batches = self._step, self._last_pass
        was_switched = in_eval_mode and layer.is_trained and not layer.trains_in_eval_mode
        if evaluation := self.evaluation_pass():
            if not has_gradients or evaluation.loader.evaluates_with_gradients:
                return True
            return in_eval_mode and not layer.trains_in_eval_mode
        if has_gradients and not was_switched:
            return False
        if step is None and layer in self._evaluated:
            return True
        if step and not step.is_updated and batches is not None and batches in step.passes:
            if has_gradients and batches.loader.trains:  # It may have been left in eval mode.
                return False
            if batches.trains:  # A script may take its evaluation's batches from the same iterator.
                return was_switched and not step.has_gradients and self._is_seldom_called(layer)
            is_unusual = self._updated_steps and not layer.assists_training
            if is_unusual or (was_switched and not batches.loader.trains):
                _mark_as_evaluation([batches])
            return batches.evaluates
        if step and step.has_gradients and self._has_work_left(step, layer, was_switched):
            return False
        if was_switched:  # But a policy may be switched to eval mode to act, as each turn begins.
            return not self._loop.begins_turn() or self._is_seldom_called(layer)
        if not self._updated_steps:  # A teacher is called once in a step, and a validation again.
            is_again = step is not None and layer in step.layers and not step.passes
            return is_again and step is not None and step.is_all_in_eval_mode and in_eval_mode
        if self._loop.is_outside:
            return in_eval_mode and not layer.assists_training
        return (step is None or step.is_updated) and self._is_seldom_called(layer)

    def _is_seldom_called(self, layer: Layer) -> bool:
        """If not, it is a teacher. One that starts late is known by its second step in a row."""
        layer.assists_training |= layer.evaluated_after == self._updated_steps - 1
        layer.evaluated_after = self._updated_steps
        return not layer.assists_training

    def _has_work_left(self, step: _Step, layer: Layer, was_switched: bool) -> bool:
        """Whether an update is likely to follow. A GAN switches modes between its two updates."""
        if not step.is_updated or step.awaits_backward:
            return True
        if self._loop.has_turned() or len(step.updated_by) >= len(self.optimizers):
            return False
        return not was_switched or layer.assists_training or self._updated_steps == 1

    # Backward passes and updates

    def backward(self, site: Site) -> str:
        step = self._move_to(site)
        if self.evaluation_pass():  # An evaluation may need the gradients of its inputs.
            return EVALUATE
        self.trains = True
        for layer, in_eval_mode in self._recorded.items():
            layer.is_trained, layer.trains_in_eval_mode = True, in_eval_mode
        self._recorded.clear()
        # If the forward pass can't be seen, as in a compiled step, this is a step's first call.
        if step is None or (self._is_over(step) and not step.awaits_backward):
            step = self._begin_step()
        self._keep(step)
        self._loop.note_backward(site)
        step.backward_passes += 1
        step.awaits_backward = False
        if not self._has_optimizer:  # The program updates its parameters by itself.
            self.updated(site, [])
        elif step.backward_passes == _MOST_BACKWARD_PASSES:
            log.warn_once(
                "no update",
                f"Automatic tagging has seen {_MOST_BACKWARD_PASSES} backward passes and no "
                "optimizer's update, so they are all in one step. Report the steps with "
                "profile_setup().",
            )
        return BACKWARD

    def update(self, site: Site) -> str:
        self._loop.move_to(site)
        step = self._step
        if step is None or (step.is_updated and self._loop.has_turned()):
            step = self._begin_step()
        self._keep(step)
        return OPTIMIZER

    def iteration(self, site: Site, graph: Layer) -> str:
        """One call runs the forward and the backward pass, and perhaps the update."""
        self._begin_training()
        step = self._move_to(site)
        if step is None or self._is_over(step):
            step = self._begin_step()
        self._keep(step)
        self._loop.note_backward(site)
        step.backward_passes += 1
        graph.is_trained, self.has_one_update_a_step = True, False
        return ITERATION

    def _keep(self, step: _Step) -> None:
        step.has_gradients = True
        self._listener.keep()

    def updated(self, site: Site, optimizers: list[Optimizer]) -> None:
        """An update has ended, or a gradient scaler has skipped it."""
        if (step := self._step) is None:
            return
        if step.is_updated:
            self.has_one_update_a_step = False
            self._loop.note_further_update(site, optimizers)
        else:
            correction = self._loop.note_first_update(site, optimizers, has_batch=bool(step.passes))
            self._listener.correct(correction)
            self._updated_steps += 1 - correction.joins
        step.updated_by.update(optimizers)
        step.is_updated, step.awaits_backward = True, False
        for batches in step.passes:
            if not batches.evaluates:
                batches.trains = batches.loader.trains = True
                batches.reads_ahead |= step.batch_counts.get(batches, 0) > step.backward_passes > 0
        for layer in step.layers_without_gradients:
            layer.assists_training = True

    def count_update(self) -> None:
        """Far from the window, only updates are seen."""
        self._updated_steps += 1

    # Steps

    def _is_whole(self, step: _Step) -> bool:
        return step.is_updated if self.trains else bool(step.layers)

    def _is_over(self, step: _Step) -> bool:
        return self._is_whole(step) and self._loop.may_have_turned()

    def evaluation_pass(self) -> Pass | None:
        """The iterator that gave the last batch, if that is for an evaluation which goes on."""
        batches = self._last_pass
        return batches if batches and batches.evaluates and batches.is_under_way else None

    def _begin_step(self) -> _Step:
        previous, step = self._step, _Step()
        self._step = step
        if self._loop.is_outside:
            self._listener.note_end_of_loop()
        self._loop.note_new_step()
        if misjudged := self.evaluation_pass():  # Its batch is being trained on.
            misjudged.evaluates, misjudged.trains = False, True
            self._fetches_before_backward |= misjudged.loader.evaluates_with_gradients
            misjudged.loader.evaluates_with_gradients = False
            step.passes.add(misjudged)
        self._evaluated.clear()
        self._listener.begin(after_whole_step=previous is not None)
        return step

    def _end_step(self) -> None:
        step, self._step = self._step, None
        if step is not None:
            if self._loop.is_outside:
                self._listener.note_end_of_loop()
            self._listener.end(is_whole=self._is_whole(step))

    def _evaluate(self) -> str:
        if (step := self._step) is not None and not step.has_gradients:
            self._evaluated |= step.layers
        # An evaluation in the middle of an accumulation is a part of that step.
        if step is None or step.is_updated or not step.backward_passes:
            self._end_step()
        return EVALUATE


def _mark_as_evaluation(passes: Iterable[Pass]) -> None:
    for batches in passes:
        if not batches.trains:
            batches.evaluates = batches.loader.evaluates = True

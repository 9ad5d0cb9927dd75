"""Decides where steps begin, and whether a call belongs to a step or to an evaluation.

A range can't be renamed later, so each call is judged by what came before it. A batch that may be
for either begins a step. If it proves to be for evaluation, that step is discarded: its time is
then in no range, which is better than under a wrong name.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from xprof_tags._annotate.automatic.records import Layer, Optimizer, Pass, Records
from xprof_tags._base import log

DATA, FORWARD, BACKWARD, OPTIMIZER = "data", "forward", "backward", "optimizer"
EVALUATE = "evaluate"
_MOST_BACKWARD_PASSES = 10_000


class StepListener(Protocol):
    def begin(self, *, after_whole_step: bool) -> None:
        """Begin a step, which ends the running one. It is discarded unless `keep` follows."""

    def keep(self) -> None: ...
    def discard(self) -> None: ...
    def end(self, *, is_whole: bool) -> None: ...
    def restart(self) -> None:
        """Discard the running step, and count from 0 again."""


@dataclass(slots=True)
class _Step:
    passes: set[Pass] = field(default_factory=set)
    passes_with_batch: set[Pass] = field(default_factory=set)
    layers: set[Layer] = field(default_factory=set)
    layers_without_gradients: set[Layer] = field(default_factory=set)
    is_all_in_eval_mode: bool = True
    has_gradients: bool = False
    #: Whether a layer has been called with gradients since the last backward pass.
    awaits_backward: bool = False
    backward_passes: int = 0
    is_updated: bool = False
    updated_by: set[Optimizer] = field(default_factory=set)

    def follows_loader(self) -> bool:
        """Whether another fetch can be expected to end it."""
        return any(each.is_under_way for each in self.passes)


class StepFinder:
    """Is told of each outermost call as it begins, and returns the name of its range."""

    def __init__(self, listener: StepListener) -> None:
        self._listener = listener
        self.optimizers: Records[Optimizer] = Records()
        #: Whether the program has made an optimizer or run a backward pass. If not, it infers.
        self.trains = False
        self._has_optimizer = False
        self._updated_steps = 0
        #: Whether training steps fetch between a forward pass and its backward pass.
        self._fetches_before_backward = False
        self._step: _Step | None = None
        self._last_pass: Pass | None = None
        #: The layers of the evaluation that is under way.
        self._evaluated: set[Layer] = set()
        #: The layers that the next backward pass will train, and whether each is in eval mode.
        self._recorded: dict[Layer, bool] = {}

    def add_optimizer(self, optimizer: object) -> None:
        if self.optimizers.get(optimizer) is None:
            self.optimizers.put(optimizer, Optimizer())
        if not self.trains:  # What ran before was a trial of the model, or a validation.
            self._step = None
            self._listener.restart()
        self.trains = self._has_optimizer = True

    def forget_step(self) -> None:
        """Calls have gone unseen, so nothing is known of the step that is running."""
        self._step = self._last_pass = None

    # Fetches

    def fetch(self, batches: Pass, *, gradients_off: bool) -> str:
        step, self._last_pass = self._step, batches
        if self.trains and not batches.trains:
            loader = batches.loader
            if not loader.trains and (loader.evaluates or (gradients_off and batches.is_in_loop)):
                _mark_as_evaluation([batches])
            elif step and batches in step.passes and step.layers and not step.has_gradients:
                _mark_as_evaluation(step.passes)  # Nothing was learned from its last batch.
        if step and step.awaits_backward and batches in step.passes_with_batch:
            self._note_missing_backward(step, batches)
        if batches.evaluates:
            return self._evaluate()
        if step and not self._updated_steps and self._was_first_validation(step):
            step = self._end_step()
        if step is None or self._is_whole(step):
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
        if self._step is not None:
            self._step.passes_with_batch.add(batches)

    def found_no_batch(self, batches: Pass) -> None:
        # A loader that reads ahead runs out while a batch still waits, and then the step goes on.
        # But before the first update, such batches come from a pass that only looked at the data.
        # And a loop over a `zip` drops the batches that it has just taken from the other loaders.
        step = self._step
        if step is None or step.layers or step.has_gradients:
            return
        waiting = step.passes_with_batch
        if not (self._updated_steps and (batches in waiting if batches.is_in_loop else waiting)):
            self._end_step()

    # Layers

    def layer_call(self, layer: Layer, *, has_gradients: bool, in_eval_mode: bool) -> str:
        if has_gradients:
            self._recorded[layer] = in_eval_mode
        if self.trains and self._is_evaluation(layer, has_gradients, in_eval_mode):
            self._evaluated.add(layer)
            return self._evaluate()
        step = self._step
        if step and not in_eval_mode and layer in step.layers and self._was_first_validation(step):
            step = self._end_step()
        if step is None or self._layer_begins_next_step(step, layer, has_gradients):
            step = self._begin_step()
        step.layers.add(layer)
        step.is_all_in_eval_mode &= in_eval_mode
        if has_gradients:
            step.has_gradients = step.awaits_backward = True
        else:
            step.layers_without_gradients.add(layer)
        if has_gradients or not self.trains:
            self._listener.keep()
        return FORWARD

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
        if step and step.has_gradients and self._has_work_left(step):
            return False
        if was_switched:
            return True
        is_between_steps = step is None or self._has_all_updates(step)
        if layer.is_trained:
            return is_between_steps and not layer.assists_training
        if self._updated_steps:  # It may be an averaged copy of the model, or a part of the model.
            return is_between_steps and self._is_seldom_called(layer)
        return step is not None and layer in step.layers and self._was_first_validation(step)

    def _is_seldom_called(self, layer: Layer) -> bool:
        """If not, it is a teacher. One that starts late is known by its second step in a row."""
        layer.assists_training |= layer.evaluated_after == self._updated_steps - 1
        layer.evaluated_after = self._updated_steps
        return not layer.assists_training

    def _has_work_left(self, step: _Step) -> bool:
        """Whether an update is sure to follow. A GAN switches modes between its two updates."""
        if not step.is_updated or step.awaits_backward:
            return True
        return any(not (o in step.updated_by or o.was_left_out) for o in self.optimizers.all())

    def _layer_begins_next_step(self, step: _Step, layer: Layer, has_gradients: bool) -> bool:
        if not self.trains:
            return layer in step.layers and not step.follows_loader()
        return self._has_all_updates(step) and (has_gradients or not step.follows_loader())

    def _was_first_validation(self, step: _Step) -> bool:
        """Whether all that a step holds is a validation with no loader, before any training."""
        is_first = self.trains and not self._updated_steps and not step.passes
        return is_first and step.is_all_in_eval_mode and not step.has_gradients

    # Backward passes and updates

    def backward(self) -> str:
        if self.evaluation_pass():  # An evaluation may need the gradients of its inputs.
            return EVALUATE
        self.trains = True
        for layer, in_eval_mode in self._recorded.items():
            layer.is_trained, layer.trains_in_eval_mode = True, in_eval_mode
        self._recorded.clear()
        step = self._step
        # If the forward pass can't be seen, as in a compiled step, this is a step's first call.
        if step is None or (self._has_all_updates(step) and (step.updated_by or not step.layers)):
            step = self._begin_step()
        if not step.has_gradients:
            step.has_gradients = True
            self._listener.keep()
        step.backward_passes += 1
        step.awaits_backward = False
        if not self._has_optimizer:  # The program updates its parameters by itself.
            self.updated([])
        elif step.backward_passes == _MOST_BACKWARD_PASSES:
            log.warn_once(
                "no update",
                f"Automatic tagging has seen {_MOST_BACKWARD_PASSES} backward passes and no "
                "optimizer's update, so they are all in one step. Report the steps with "
                "profile_setup().",
            )
        return BACKWARD

    def update(self, optimizers: list[Optimizer]) -> str:
        step = self._step
        if step is None or (
            step.updated_by.intersection(optimizers) and self._has_all_updates(step)
        ):
            step = self._begin_step()
        if not step.has_gradients:
            step.has_gradients = True
            self._listener.keep()
        return OPTIMIZER

    def updated(self, optimizers: list[Optimizer]) -> None:
        """An update has ended, or a gradient scaler has skipped it."""
        if (step := self._step) is None:  # Far from the window, only updates are seen.
            self._updated_steps += 1
            return
        if step.updated_by.intersection(optimizers) and not step.follows_loader():
            for other in set(self.optimizers.all()) - step.updated_by:
                other.is_occasional = True
        step.updated_by.update(optimizers)
        self._updated_steps += not step.is_updated
        step.is_updated, step.awaits_backward = True, False
        for batches in step.passes:
            batches.trains = batches.loader.trains = True
        for layer in step.layers_without_gradients:
            layer.assists_training = True

    def _has_all_updates(self, step: _Step) -> bool:
        """If not, a forward pass that follows an update is for another optimizer, as in a GAN."""
        if not step.is_updated or len(self.optimizers) == len(step.updated_by) == 1:
            return step.is_updated
        return all(each in step.updated_by or each.is_occasional for each in self.optimizers.all())

    # Steps

    def _is_whole(self, step: _Step) -> bool:
        return step.is_updated if self.trains else bool(step.layers)

    def evaluation_pass(self) -> Pass | None:
        """The iterator that gave the last batch, if that is for an evaluation which goes on."""
        batches = self._last_pass
        return batches if batches and batches.evaluates and batches.is_under_way else None

    def _begin_step(self) -> _Step:
        previous, step = self._step, _Step()
        self._step = step
        self._note_optimizers_left_out(previous)
        if misjudged := self.evaluation_pass():  # Its batch is being trained on.
            misjudged.evaluates, misjudged.trains = False, True
            self._fetches_before_backward |= misjudged.loader.evaluates_with_gradients
            misjudged.loader.evaluates_with_gradients = False
            step.passes.add(misjudged)
        self._evaluated.clear()
        self._listener.begin(after_whole_step=previous is not None)
        return step

    def _end_step(self) -> _Step | None:
        step, self._step = self._step, None
        self._note_optimizers_left_out(step)
        if step is not None:
            self._listener.end(is_whole=self._is_whole(step))
        return None

    def _note_optimizers_left_out(self, step: _Step | None) -> None:
        if step is not None and step.is_updated and len(step.updated_by) < len(self.optimizers):
            for optimizer in set(self.optimizers.all()) - step.updated_by:
                optimizer.was_left_out = True

    def _evaluate(self) -> str:
        if (step := self._step) is not None and not step.has_gradients:
            self._evaluated |= step.layers
        elif step is not None and not step.is_updated and self._updated_steps:
            self._listener.discard()  # Its update comes later, and a step must be counted once.
        self._end_step()
        return EVALUATE


def _mark_as_evaluation(passes: Iterable[Pass]) -> None:
    for batches in passes:
        if not batches.trains:
            batches.evaluates = batches.loader.evaluates = True

"""What a tag's name says about its work."""

from __future__ import annotations

import re

from xprof_tags.analysis.model.kernel_names import COMMUNICATION

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LOADER_CLASS = re.compile(r"data.?loader|(?<![a-z])(?-i:[A-Z]\w*Dataset)$", re.I)
#: A loader's tag has one of these words, or a verb with "batch", and no word that isn't listed.
_LOADER_WORDS = {"data", "dataset", "loader", "reader", "fetch", "dataload", "dataloading"}
_FETCHING_VERBS = {"load", "loading", "get", "next", "read", "reading", "fetching", "wait"}
_BATCH_WORDS = {"batch", "batches", "minibatch", "input", "inputs"}
_NEUTRAL_WORDS = {
    *("train", "training", "val", "valid", "validation", "eval", "test"),
    *("iter", "iterator", "pipeline", "time", "step", "waiting", "for", "the", "n"),
}
_WAITING = re.compile(
    f"{COMMUNICATION.pattern}|gloo|c10d|barrier|broadcast|(?<![a-z])(recv|wait)", re.I
)
_MAY_WAIT = re.compile(r"backward|backprop|(?<![a-z])(bwd|sync)", re.I)
_OPTIMIZER_WORDS = {
    *("optimizer", "optimizers", "optimiser", "optimization", "optimize", "optim", "opt"),
    *("step", "update", "apply", "scaler", "weights", "parameters", "params", "gradients", "grad"),
}


def is_loader(name: str) -> bool:
    """Whether it fetches batches, as `data` does and `sparse_data_dist` doesn't."""
    if _LOADER_CLASS.search(name):
        return True
    words = _words(name)
    if not words <= _LOADER_WORDS | _FETCHING_VERBS | _BATCH_WORDS | _NEUTRAL_WORDS:
        return False
    return bool(words & _LOADER_WORDS or (words & _FETCHING_VERBS and words & _BATCH_WORDS))


def waits_for_ranks(name: str) -> bool:
    """Whether it is a collective or a barrier, which ends only when all ranks have reached it."""
    return bool(_WAITING.search(name)) and not is_loader(name)


def may_wait_for_ranks(name: str) -> bool:
    """Whether it often holds a collective, as the backward pass of data-parallel training does."""
    return bool(_MAY_WAIT.search(name))


def is_optimizer(name: str) -> bool:
    """Whether it updates the weights, as `scaler.step` does and `save_optimizer` doesn't."""
    return name.startswith("Optimizer.step#") or set() < _words(name) <= _OPTIMIZER_WORDS


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}

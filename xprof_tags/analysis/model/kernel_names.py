"""Tells from a kernel's name what it does, and shortens names so that they stay distinct."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from xprof_tags.analysis.model.text import cut_middle

COMMUNICATION = re.compile(
    r"nccl|rccl|hccl|xccl|bkcl|msccl|one_?ccl|(?<![a-z])ccl::|(nv|roc)shmem"
    r"|(?<!sm)all_?(reduce|gather|(to|2)_?all)|reduce_?scatter|send_?recv"
    r"|(?<![a-z_])int(er|ra)node(_ll)?::|cross_device_reduce|userbuffers|multimem_",
    re.I,
)
#: The tile shapes and instructions that cuBLAS, cuDNN and CUTLASS put in the names of kernels
#: that use Tensor Cores.
_TENSOR_CORE = re.compile(r"[hsi](884|1688|8816|16816|16832)|[hiwgx]mma|tensorop|nvjet|flash_")
#: A kernel with one of these in its name uses ordinary CUDA cores, even if it matches the above.
_CUDA_CORE = re.compile(r"ffma|simt")

#: C++ templates that run whichever operation their arguments name.
_GENERIC_KERNEL = re.compile(
    r"\w*elementwise_kernel\w*|reduce_kernel|multi_tensor_apply_kernel|device_kernel|Kernel\d?"
)
#: Template arguments that say nothing about the operation.
_BOILERPLATE = re.compile(
    r"\d\w*|gpu_\w*kernel\w*|[AB]?UnaryFunctor|BinaryFunctor|ReduceOp|func_wrapper_t|Tensor\w+"
    r"|(unsigned|signed|int|long|short|char|bool|float|double|Half|BFloat16|true|false|const|void)"
    r"|operator|lambda|[Aa]rray|\w*OffsetCalculator|(Load|Store)With\w*"
)
_NAMESPACE = re.compile(r"(?:\(anonymous namespace\)|<unnamed>|\b\w+)::")
_WORD = re.compile(r"\w+")
#: Real names reach a few thousand characters, and the rest is of no use.
_MAX_NAME_LENGTH = 4000
#: Comparing names takes quadratic time, so more that look alike than this are just numbered.
_MAX_COMPARED = 50


def uses_tensor_cores(name: str) -> bool:
    return bool(_TENSOR_CORE.search(name) and not _CUDA_CORE.search(name))


def shorten(names: Iterable[str], width: int) -> dict[str, str]:
    """Return a different short name, of at most `width` characters, for each kernel."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[cut_middle(_essence(name), width)].append(name)
    short_names: dict[str, str] = {}
    used: set[str] = set()
    for label, alike in groups.items():
        for name, difference in zip(alike, _differences(alike), strict=True):
            suffix = f" [{cut_middle(difference, width // 2 - 3)}]" if difference else ""
            short, number = cut_middle(_essence(name), width - len(suffix)) + suffix, 1
            while short in used:
                number += 1
                short = f"{cut_middle(label, width - len(str(number)) - 2)} #{number}"
            used.add(short)
            short_names[name] = short
    return short_names


def _words(name: str) -> list[str]:
    return _WORD.findall(_NAMESPACE.sub("", name[:_MAX_NAME_LENGTH]))


def _essence(name: str) -> str:
    """Drop a C++ name's namespaces and arguments, except the operation of a generic kernel."""
    plain = _NAMESPACE.sub("", name[:_MAX_NAME_LENGTH])
    match = re.match(r"(\w+)[<(]", plain)
    if match is None:
        return plain or name
    function = match[1]
    if function == "kernel":  # Only its namespaces say what it is.
        return name.partition("<")[0]
    if not _GENERIC_KERNEL.fullmatch(function):
        return function
    operation = next((word for word in _words(name)[1:] if not _BOILERPLATE.fullmatch(word)), None)
    if operation is None:
        return function
    if "kernel" in operation.lower() or function.lower().startswith(("kernel", "device_")):
        return re.sub(r"^cutlass_(\d+_)?tensorop_", "cutlass_", operation)
    family = re.sub(r"^(vectorized|unrolled)_|_kernel", "", function)
    return f"{family}<{operation}>"


def _differences(names: list[str]) -> list[str]:
    """For each name, return the first words that tell it from the others."""
    if not 1 < len(names) <= _MAX_COMPARED:
        return [""] * len(names)
    all_words = [_words(name) for name in names]
    differences = []
    for words in all_words:
        rivals = [other for other in all_words if other is not words]
        telling = []
        for position, word in enumerate(words):
            remaining = [other for other in rivals if other[position : position + 1] == [word]]
            if len(remaining) < len(rivals):
                telling.append(word.removesuffix("_kernel").removesuffix("_elementwise"))
            rivals = remaining
            if not rivals:
                break
        differences.append(",".join(telling))
    return differences

"""The contract between the library and a framework.

The three built-in backends use this module and `colors`, and nothing else. So a plug-in can do all
that they do.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol
from typing import NamedTuple as _NamedTuple
from typing import TypeVar as _TypeVar

from xprof_tags._base import log as _log

__all__ = [
    "Backend",
    "BackwardRange",
    "BackwardWatch",
    "CompilerWatch",
    "DeviceTimer",
    "FrameworkProfiler",
    "LayerHooks",
    "LoopHooks",
    "Recompile",
    "Unavailable",
]

_F = _TypeVar("_F", bound=Callable[..., Any])


class Unavailable(Exception):
    """Raised by a backend that can't do something here. The message is shown to the user.

    Example:
        >>> from xprof_tags.backend import Unavailable
        >>> str(Unavailable("operator ranges need a CUDA build"))
        'operator ranges need a CUDA build'
    """


class Backend:
    """All that the library asks of one framework. Subclass it, and override what yours can do.

    Every method is optional. If an NVTX or CUDA-profiler hook raises, the library warns once and
    sends that event and the later ones through a fallback. A hook that isn't overridden takes the
    fallback silently. Names arrive as clean text, and colours as 0xRRGGBB or None.

    Attributes:
        name: What `Profiler.backend` and the trace call this backend. It defaults to the name of
            the plug-in's entry point.
        has_color: Whether the hooks draw colours. If not, coloured events go through the `nvtx`
            package.
        default_color: The colour of ranges that were given none.
        deferred_errors: Errors of the user's own queued work. `synchronize` may raise them, and
            they are passed on to the user.
        has_engine: Whether the framework's own threads launch its kernels, some time after the
            call. An NVTX tool then can't tell which range a kernel belongs to.
        profiler_is_thread_local: Whether the framework's profiler and its operator ranges must be
            stopped by the thread that started them.

    Example:
        >>> from xprof_tags import Backend
        >>> class PrintingBackend(Backend):
        ...     def range_push(self, name, color):
        ...         print("push", name)
        ...
        ...     def range_pop(self):
        ...         print("pop")
    """

    name: str = "nvtx"
    has_color: bool = False
    default_color: int | None = None
    deferred_errors: tuple[type[Exception], ...] = ()
    has_engine: bool = False
    profiler_is_thread_local: bool = False

    # NVTX and the CUDA profiler

    def has_hooks(self) -> bool:
        """Return whether this build should have working NVTX hooks, without calling one."""
        return True

    def range_push(self, name: str, color: int | None) -> None:
        """Open a range on this thread's NVTX stack.

        Args:
            name: The range's name.
            color: Its colour as 0xRRGGBB, or None.
        """
        raise NotImplementedError

    def prepare_push(self, color: int | None) -> Callable[[str], object]:
        """Bind `range_push` to a colour. The result is kept, and called for each range.

        Override it to return the framework's own function, which saves Python calls.

        Args:
            color: The colour as 0xRRGGBB, or None.

        Returns:
            A function that takes a name, and does what `range_push(name, color)` does.
        """
        return lambda name: self.range_push(name, color)

    def range_pop(self) -> None:
        """Close this thread's innermost range."""
        raise NotImplementedError

    def range_start(self, name: str, color: int | None) -> object:
        """Open a range that may overlap others.

        Args:
            name: The range's name.
            color: Its colour as 0xRRGGBB, or None.

        Returns:
            The handle that `range_end` needs.
        """
        raise NotImplementedError

    def range_end(self, handle: object) -> None:
        """Close a range from `range_start`, on any thread.

        Args:
            handle: What `range_start` returned.
        """
        raise NotImplementedError

    def mark(self, name: str, color: int | None) -> None:
        """Mark an instant.

        Args:
            name: The mark's name.
            color: Its colour as 0xRRGGBB, or None.
        """
        raise NotImplementedError

    def profiler_start(self) -> None:
        """Call the framework's `cudaProfilerStart`."""
        raise NotImplementedError

    def profiler_stop(self) -> None:
        """Call the framework's `cudaProfilerStop`."""
        raise NotImplementedError

    # The framework's state

    def synchronize(self) -> None:
        """Wait for the work that is queued on the devices in use, or in the framework's engine.

        It must not create a context on any device.
        """

    def wait_for_stream(self) -> None:
        """Wait for this thread's own queue. With no `device_timer`, a few steps are timed so.

        Override it if `synchronize` also waits for transfers that need another rank to go on.
        """
        self.synchronize()

    def queues_work(self) -> bool:
        """Return whether the framework now runs work after the call that asked for it returns."""
        return False

    def has_device_context(self) -> bool | None:
        """Return whether the framework has initialised this thread's current GPU.

        Until it has, the CUDA profiler is started only for an NVTX tool. None leaves it to the
        library to ask the CUDA driver.
        """
        return None

    def device_timer(self, *, initialize: bool = False) -> DeviceTimer | None:
        """Make a timer for `device_time`. It is asked for before each step, until there is one.

        Args:
            initialize: Initialise a GPU first, if there is one. Only `doctor` asks for that.

        Returns:
            The timer, or None if the framework uses no GPU yet or can't time one.
        """
        return None

    def graph_capture_functions(self) -> Sequence[tuple[type, str, str]]:
        """List the methods that begin and end the capture of a CUDA graph.

        The library wraps them once profiling is on. During a capture, none of its threads waits
        for the device or uses an event.

        Returns:
            Triples of a class of graphs and the names of those two methods.
        """
        return ()

    def memory_reader(self) -> Callable[[], tuple[int, int]] | None:
        """Make a reader of the framework's GPU allocator, for `memory`.

        Returns:
            A function that gives the bytes that are allocated now and at their peak, and resets
            nothing. None if the framework uses no GPU yet, or has no such figures.
        """
        return None

    def is_tracing(self) -> bool:
        """Return whether this thread is running Python code to build a graph, not to compute."""
        return False

    def rank(self) -> int | None:
        """Return this process's rank, if the framework knows it better than the environment."""
        return None

    def world_size(self) -> int | None:
        """Return the number of ranks, if the framework knows it. Otherwise the environment says."""
        return None

    # Layers

    def children(self, layer: Any) -> Mapping[str, object] | None:
        """List a layer's own sub-layers, for `annotate_layers`.

        Args:
            layer: Any object.

        Returns:
            The sub-layers by name, or None if `layer` isn't a layer of this framework.
        """
        return None

    def layer_hooks(self) -> LayerHooks | None:
        """Return the framework's layer hooks. With None, layers get forward ranges only."""
        return None

    # Automatic tagging

    def loop_hooks(self) -> LoopHooks | None:
        """Say where a training loop can be observed, for `auto_tag`. With None, it can't be."""
        return None

    # The causes of slow steps

    def batch_functions(self) -> Sequence[tuple[object, str]]:
        """List the Python functions in which the framework's loaders make one batch.

        A worker counts as busy, and its lines are sampled, while one of them is on its stack.

        Returns:
            Pairs of a module, and the name of a function or a method that is written in it.
        """
        return ()

    def watch_compiler(self) -> CompilerWatch | None:
        """Begin to note each function that is compiled again. With None, the trace has none."""
        return None

    # The framework's own profiler

    def start_framework_profiler(self, *, with_gpu: bool) -> FrameworkProfiler:
        """Start the framework's own profiler, for `record="framework"`.

        Args:
            with_gpu: Whether it may record the GPU. It must not if the framework hasn't
                initialised one, or under nsys, as CUPTI serves one profiler at a time.

        Returns:
            The running profiler.

        Raises:
            Unavailable: There is none, or the program's own is running.
        """
        raise Unavailable(f"the {self.name} backend has no profiler of its own")

    def start_operator_ranges(self) -> Callable[[], None]:
        """Turn on an NVTX range for each operator, for the `operators` setting.

        Returns:
            The function that turns them off. It is also called in a forked child.

        Raises:
            Unavailable: This framework or this build has no such switch.
        """
        raise Unavailable(f"the {self.name} backend has no switch for operator ranges")

    def profiler_entry_points(self) -> Sequence[tuple[object, str]]:
        """List the functions through which a program starts the framework's profiler itself.

        Two profilers can't run at once. While ours runs, the library wraps these functions, and
        stops ours when one is called.

        Returns:
            Pairs of a module or class and the name of a function in it.
        """
        return ()


class Recompile(_NamedTuple):
    """A compiler's work on a function that it had compiled before.

    Attributes:
        start_ns: When it began, as from `time.time_ns()`.
        duration_ns: How long it took.
        function: The function's name. None is for a later part of the work on the one before.
        file: The function's file, if it is the user's.
        line: Its first line there.
        reason: Why. Traces get shared, so it may hold shapes, but no variable's value.

    Example:
        >>> from xprof_tags.backend import Recompile
        >>> Recompile(0, 10**9, "forward", "model.py", 12, "a new shape").function
        'forward'
    """

    start_ns: int
    duration_ns: int
    function: str | None = None
    file: str | None = None
    line: int | None = None
    reason: str | None = None


class CompilerWatch(Protocol):
    """Notes a framework's recompiles, from `Backend.watch_compiler`.

    Example:
        >>> class NeverRecompiles:
        ...     def take(self):
        ...         return []
        ...
        ...     def stop(self): ...
    """

    def take(self) -> Sequence[Recompile]:
        """Return those that have ended since the last call."""

    def stop(self) -> None:
        """Undo what watching has changed. This is also called in a forked child."""


class DeviceTimer(Protocol):
    """A framework's timing events, from `Backend.device_timer`. No method may wait for the device.

    Example:
        >>> def time_on_device(timer, work):
        ...     device, stream = timer.current_stream()
        ...     start, end = timer.new_event(device), timer.new_event(device)
        ...     timer.record(start, stream)
        ...     work()
        ...     timer.record(end, stream)
        ...     return lambda: timer.elapsed_ns(start, end)
    """

    def update_devices(self) -> None:
        """Look again at which devices are in use. This is called before each step."""

    def is_capturing(self) -> bool:
        """Return whether this thread is capturing a graph. No event is used while it is."""

    def current_stream(self) -> tuple[int, Any] | None:
        """Return the device and stream for this thread's work, or None if it has none."""

    def new_event(self, device: int) -> Any:
        """Make an event that can be timed. It is recorded many times.

        Args:
            device: The device of the streams that it will be recorded on.
        """

    def record(self, event: Any, stream: Any) -> None:
        """Queue an event.

        Args:
            event: From `new_event`.
            stream: From `current_stream`.
        """

    def elapsed_ns(self, start: Any, end: Any) -> int | None:
        """Return the time between two events, or None if the device hasn't reached the second.

        Args:
            start: An event that has been recorded.
            end: One that was recorded later, on the same stream.
        """


class FrameworkProfiler(Protocol):
    """A framework's own profiler that is running, from `Backend.start_framework_profiler`.

    Example:
        >>> import pathlib
        >>> class EmptyProfiler:
        ...     def begin_range(self, name):
        ...         return lambda: None
        ...
        ...     def stop(self, path):
        ...         if path:
        ...             pathlib.Path(path).write_text('{"traceEvents": []}')
        ...
        ...     def stop_in_forked_child(self):
        ...         pass
    """

    def begin_range(self, name: str) -> Callable[[], object]:
        """Open a range. Ranges nest, and are all on the thread that started the profiler.

        Args:
            name: At most 100 ASCII characters, none of which needs escaping in JSON.

        Returns:
            The function that closes the range.
        """

    def stop(self, path: str | None) -> None:
        """Stop, and write a Chrome trace.

        Args:
            path: The file to write, or None to write none. Its times count from the epoch, or
                from its `baseTimeNanoseconds`.
        """

    def stop_in_forked_child(self) -> None:
        """Stop collecting events in this forked copy, without writing a file or using a GPU."""


class BackwardRange(Protocol):
    """The range for one layer call's backward pass, which `LayerHooks.watch_backward` is given.

    Example:
        >>> def run_backward(backward_range, node):
        ...     backward_range.open()
        ...     node()
        ...     backward_range.close()
    """

    def open(self) -> None:
        """Open the range on this thread."""

    def close(self) -> None:
        """Close it, on the same thread. It does nothing if the range isn't open."""


class BackwardWatch(Protocol):
    """Follows one forward call of a layer, in order to find its part of the backward pass.

    Example:
        >>> class OutputWatch:
        ...     def __init__(self, backward_range):
        ...         self.backward_range = backward_range
        ...
        ...     def finish(self, output):
        ...         output.register_hook(lambda gradient: self.backward_range.open())
    """

    def finish(self, output: object) -> None:
        """Hook the graph that the forward call has built.

        Args:
            output: What the layer returned, or None if it raised.
        """


class LayerHooks:
    """What tagging a framework's layers takes, beyond wrapping their `__call__`.

    Attributes:
        supports_backward: Whether `watch_backward` works.
        replica_methods: Methods of the base class of layers that return a replica of the layer,
            as pairs of the class and a name. A replica gets the layer's tags.

    Example:
        >>> from xprof_tags.backend import LayerHooks
        >>> class Layer:
        ...     def replicate(self): ...
        >>> class ReplicaHooks(LayerHooks):
        ...     replica_methods = ((Layer, "replicate"),)
    """

    supports_backward: bool = False
    replica_methods: Sequence[tuple[type, str]] = ()

    def watch_backward(self, backward_range: BackwardRange, outer: Any) -> BackwardWatch:
        """Start to follow a forward call that is about to run.

        Args:
            backward_range: The range to hold open while this call's gradients are computed.
            outer: What this method returned for the layer call around this one, or None.

        Returns:
            The object to tell when the call has ended.
        """
        raise NotImplementedError


class LoopHooks:
    """Names the functions that a framework's training loops call, for `auto_tag`.

    The library wraps them, finds the steps from the order of their calls, and unwraps them again.
    A function is given as a pair of a module or class and a name in it. Only the outermost of
    nested calls is tagged, so the lists may overlap.

    Attributes:
        loaders: The `__iter__` of each loader class. If it returns a generator, the library
            watches that, and `fetches` needn't name it. Subclasses are found by the library.
        fetches: The `__next__` of each class of iterator over batches.
        graph_calls: Methods that run a whole graph. `graph_kind` says what each call does.
        layer_calls: The `__call__` of each base class of layers.
        backward_calls: The functions that run a backward pass.
        optimizer_classes: The base classes of optimizers.
        optimizer_constructors: Methods of which at least one runs for each new optimizer.
        update_methods: The names of the methods with which an optimizer updates parameters.
        update_calls: Other methods that update parameters, or decide not to, such as a gradient
            scaler's. Their first argument is the optimizer.
        copy_calls: Methods of tensors that may copy to a device. Only instances of exactly that
            class see the wrapper. `copies_to_device` says what each call does.
        saves: Functions that save a checkpoint. They get no tag, but show that a loop has ended.
        replacements: Triples of a module or class, a name, and what stands there meanwhile. It is
            for an object whose own methods can't be wrapped.
        compiler_reads_layer_class: Whether a compiler looks `__call__` up on a layer's class, and
            would translate the wrapper. The class then goes on showing the original.

    Example:
        >>> from xprof_tags.backend import LoopHooks
        >>> class Layer:
        ...     def __call__(self, batch): ...
        >>> class InferenceHooks(LoopHooks):
        ...     layer_calls = ((Layer, "__call__"),)
    """

    loaders: Sequence[tuple[object, str]] = ()
    fetches: Sequence[tuple[object, str]] = ()
    layer_calls: Sequence[tuple[type, str]] = ()
    graph_calls: Sequence[tuple[type, str]] = ()
    backward_calls: Sequence[tuple[object, str]] = ()
    optimizer_classes: Sequence[type] = ()
    optimizer_constructors: Sequence[tuple[object, str]] = ()
    update_methods: Sequence[str] = ("step",)
    update_calls: Sequence[tuple[object, str]] = ()
    copy_calls: Sequence[tuple[type, str]] = ()
    saves: Sequence[tuple[object, str]] = ()
    replacements: Sequence[tuple[object, str, object]] = ()
    compiler_reads_layer_class: bool = False

    def graph_kind(self, runner: Any, /, *args: Any, **kwargs: Any) -> str | None:
        """Say what a call of one of `graph_calls` is about to do.

        Args:
            runner: The object whose method is called.
            *args: The call's arguments.
            **kwargs: Its keyword arguments.

        Returns:
            `iteration` if it updates the parameters, `gradients` if it only computes theirs,
            `forward` if a backward pass can follow it, and `inference` if none can. None is for
            anything else, such as an initialisation.
        """
        return None

    def copies_to_device(self, tensor: Any, method: str, arguments: Sequence[object]) -> bool:
        """Return whether a call of one of `copy_calls` copies from the host to a device.

        Args:
            tensor: The object whose method is called.
            method: The method's name.
            arguments: The values of the call's arguments, with those given by keyword.
        """
        return False

    def batch_size(self, loader: Any) -> int | None:
        """Return the number of samples in a loader's full batches, if it has one.

        Args:
            loader: An instance of a class in `loaders`.
        """
        return None

    def starts_workers(self, loader: Any) -> bool:
        """Return whether `iter(loader)` starts workers, and so is worth a `data` range.

        Args:
            loader: An instance of a class in `loaders`.
        """
        return False

    def keeps_iterator(self, loader: Any) -> bool:
        """Return whether a loader's iterator lives on after a loop has left it early.

        Args:
            loader: An instance of a class in `loaders`.
        """
        return False

    def has_parameters(self, layer: Any) -> bool:
        """Return whether a layer, or any layer in it, has a parameter.

        Args:
            layer: A layer of this framework.
        """
        return True

    def is_in_eval_mode(self, layer: Any) -> bool:
        """Return whether the program has switched a layer to evaluation.

        Args:
            layer: A layer of this framework.
        """
        return False

    def records_gradients(self) -> bool:
        """Return whether a layer that this thread called now would be recorded for backward."""
        return True

    def has_disabled_gradients(self) -> bool:
        """Return whether the program has turned off gradients that are on by default."""
        return not self.records_gradients()

    def is_building_graph(self) -> bool:
        """Return whether this thread calls layers to build or compile a graph, not to compute."""
        return False

    def hide_from_compiler(self, function: _F, *, with_callees: bool) -> _F:
        """Keep a compiler that takes over Python frames from compiling a function by itself.

        Args:
            function: One of the library's functions.
            with_callees: Whether the same goes for all that it calls.

        Returns:
            The function to use in its place.
        """
        return function

    def has_compiled_code(self) -> bool:
        """Return whether unwrapping could make a compiler compile again.

        The wrappers then stay, and only pass calls on.
        """
        return False


def _overrides(backend: Backend, method: str) -> bool:
    """Whether `backend` has its own version of `method`."""
    found = getattr(backend, method)
    return getattr(found, "__func__", found) is not getattr(Backend, method)


def _reason(error: Exception) -> str:
    """Why something failed, for a message. An `Unavailable` is worded for the user already."""
    return str(error) if isinstance(error, Unavailable) else _log.cause(error)

"""The process group that `init_process_group("peermap")` and `new_group` make.

PyTorch's C++ calls some of these methods by name, and has renamed some between its releases.
"""

# PyTorch's stubs add short forms of the methods, and its C++ uses names in camel case.
# mypy: disable-error-code=override
# ruff: noqa: N802

import contextlib
import datetime
import sys
import weakref
from multiprocessing import util
from typing import Any

import torch
import torch.distributed as dist

from peermap._errors import Error
from peermap._groups import Verb
from peermap.torch._distributed import NAME, steps
from peermap.torch._distributed.gpu_lane import GpuLane
from peermap.torch._distributed.lanes import HostLane, Step
from peermap.torch._distributed.messages import Messages, gpu_name
from peermap.torch._distributed.rendezvous import Rendezvous
from peermap.torch._distributed.turns import Turn
from peermap.torch._distributed.work import backend_error

Tensors = list[torch.Tensor]


class _NoExtras:
    """What PyTorch asks a group's backend for a device, before it uses NCCL's extra features."""

    supports_splitting = supports_coalescing = supports_time_estimate = False

    def name(self) -> str:
        return NAME

    def supports_tensor_alloc(self, _device: torch.device) -> bool:
        return False


class ProcessGroup(dist.ProcessGroup):
    def __init__(self, options: Any) -> None:
        super().__init__(options.group_rank, options.group_size)  # type: ignore[call-arg]
        self._name, self._description = options.group_id, ""
        try:
            self._ranks = Rendezvous(options)
        except Error as error:
            raise backend_error(error) from None
        self._on_host = HostLane(self._ranks.on_host)
        self._on_gpu: GpuLane | None = None
        self._messages = Messages(self._ranks)
        # Unlike atexit, this also runs in multiprocessing's children.
        arguments = weakref.ref(self), sys.exc_info()[1]
        self._at_exit = util.Finalize(None, _drain_at_exit, arguments, exitpriority=0)

    def _lane(self, device: torch.device, turn: Turn) -> HostLane | GpuLane:
        if self._on_gpu is not None and device == self._on_gpu.device:
            return self._on_gpu
        if device.type == "cpu":
            return self._on_host
        if device.type != "cuda":
            raise dist.DistBackendError(f"the peermap backend cannot use tensors on {device}")
        if self._on_gpu is not None:
            raise dist.DistBackendError(
                f"this rank of the group uses {self._on_gpu.device}, and cannot use {device} too"
            )
        ranks = self._ranks
        group = ranks.join("all", range(ranks.size), gpu_name(device), turn.check)
        self._on_gpu = GpuLane(group, device, ranks.timeout)
        return self._on_gpu

    def _run(self, plan: list[Step], result: Tensors, opts: Any) -> dist.Work:
        known = plan[0].out if plan[0].tensor is None else plan[0].tensor
        given = getattr(opts, "timeout", datetime.timedelta()).total_seconds()
        device = known.device if known is not None else result[0].device
        turn = self._ranks.turns.take(on_gpu=device.type != "cpu")
        try:
            return self._lane(device, turn).run(
                plan,
                result,
                turn,
                given if given > 0 else self._ranks.timeout,
                is_async=getattr(opts, "asyncOp", True),
            )
        except Error as error:
            raise backend_error(error) from None

    # ---- Reductions ----

    def allreduce(self, tensors: Any, opts: Any = None) -> dist.Work:
        tensors = [tensors] if isinstance(tensors, torch.Tensor) else tensors
        plan = [steps.reduction(Verb.ALL_REDUCE, [one], [one], _op_of(opts)) for one in tensors]
        return self._run(plan, tensors, opts)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Tensors, opts: Any) -> dist.Work:
        outputs = tensors if opts.rootRank == self._ranks.rank else []
        step = steps.reduction(Verb.REDUCE, tensors, outputs, opts.reduceOp, opts.rootRank)
        return self._run([step], tensors, opts)

    def reduce_scatter(
        self, outputs: Tensors, inputs: list[Tensors], opts: Any = None
    ) -> dist.Work:
        op, parts = _op_of(opts), inputs[0]
        if len(set(steps.lengths_of(parts))) == 1:
            plan = [steps.reduction(Verb.REDUCE_SCATTER, parts, outputs, op)]
        else:
            plan = [
                steps.reduction(
                    Verb.REDUCE, [part], outputs if root == self._ranks.rank else [], op, root
                )
                for root, part in enumerate(parts)
            ]
        return self._run(plan, outputs, opts)

    def reduce_scatter_tensor_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> dist.Work:
        plan = [
            steps.reduction(Verb.REDUCE_SCATTER, [tensor], [out], _op_of(opts))
            for out, tensor in zip(outputs, inputs, strict=True)
        ]
        return self._run(plan, outputs, opts)

    def _reduce_scatter_base(
        self, out: torch.Tensor, tensor: torch.Tensor, opts: Any = None
    ) -> dist.Work:
        return self.reduce_scatter_tensor_coalesced([out], [tensor], opts)

    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced

    # ---- Copies ----

    def broadcast(self, tensors: Any, opts: Any = 0) -> dist.Work:
        tensors = [tensors] if isinstance(tensors, torch.Tensor) else tensors
        root = getattr(opts, "rootRank", opts)
        plan = [steps.broadcast(one, root, self._ranks.rank) for one in tensors]
        return self._run(plan, tensors, opts)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> dist.Work:
        parts = outputs[0]
        if len(set(steps.lengths_of(parts))) == 1:
            step = steps.make(Verb.ALL_GATHER, inputs, parts)
        else:
            counts = steps.lengths_of(inputs) * len(parts), steps.lengths_of(parts)
            step = steps.make(Verb.ALL_TO_ALL, inputs * len(parts), parts, counts=counts)
        return self._run([step], parts, opts)

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Any = None
    ) -> dist.Work:
        parts = [part for of_rank in outputs for part in of_rank]
        return self._run([steps.make(Verb.ALL_GATHER, inputs, parts)], parts, opts)

    def allgather_into_tensor_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> dist.Work:
        pairs = zip(outputs, inputs, strict=True)
        return self._run(
            [steps.make(Verb.ALL_GATHER, [one], [out]) for out, one in pairs], outputs, opts
        )

    def _allgather_base(
        self, out: torch.Tensor, tensor: torch.Tensor, opts: Any = None
    ) -> dist.Work:
        return self.allgather_into_tensor_coalesced([out], [tensor], opts)

    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> dist.Work:
        parts = outputs[0] if outputs else []
        return self._run([steps.make(Verb.GATHER, inputs, parts, root=opts.rootRank)], parts, opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> dist.Work:
        step = steps.make(Verb.SCATTER, inputs[0] if inputs else [], outputs, root=opts.rootRank)
        return self._run([step], outputs, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        counts = steps.lengths_of(inputs), steps.lengths_of(outputs)
        return self._run(
            [steps.make(Verb.ALL_TO_ALL, inputs, outputs, counts=counts)], outputs, opts
        )

    def alltoall_base(
        self,
        out: torch.Tensor,
        tensor: torch.Tensor,
        out_rows: list[int],
        rows: list[int],
        opts: Any = None,
    ) -> dist.Work:
        # One rank's blocks may be equal while another's are not, so all use the uneven form.
        size = self._ranks.size
        counts = steps.split_lengths(tensor, rows, size), steps.split_lengths(out, out_rows, size)
        return self._run([steps.make(Verb.ALL_TO_ALL, [tensor], [out], counts=counts)], [out], opts)

    all_to_all_single = alltoall_base

    def barrier(self, opts: Any = None) -> dist.Work:
        """As with NCCL, it also waits for the work on the current GPU stream."""
        if self._on_gpu is not None:
            self._on_gpu.drain()
        elif torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.current_stream().synchronize()
        nothing = [torch.empty(0, dtype=torch.bool, device="cpu")]
        step = steps.make(Verb.ALL_GATHER, nothing, nothing)._replace(is_barrier=True)
        return self._run([step], [], opts)

    # ---- Messages ----

    def _post(self, tensor: torch.Tensor, peer: int, tag: int, *, sends: bool) -> dist.Work:
        try:
            return self._messages.post(tensor, peer, tag, sends=sends)
        except Error as error:
            raise backend_error(error) from None

    def send(self, tensors: Tensors, peer: int, tag: int) -> dist.Work:
        return self._post(tensors[0], peer, tag, sends=True)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> dist.Work:
        return self._post(tensors[0], peer, tag, sends=False)

    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        return self._messages.receive_from_any(tensors[0], tag)

    # ---- The group itself ----

    def drain(self) -> None:
        """Waits for its collectives, since the other ranks' calls need this process alive."""
        self._on_host.drain()
        if self._on_gpu is not None:
            self._on_gpu.drain()

    def shutdown(self) -> None:
        self._at_exit.cancel()
        self._messages.close()
        self._on_host.close()
        if self._on_gpu is not None:
            self._on_gpu.close()

    def abort(self) -> None:
        if self._on_host.group.closed:
            return
        self._on_host.group.abort()
        if self._on_gpu is not None:
            self._on_gpu.abort()
        self.shutdown()

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def _get_backend(self, _device: torch.device) -> Any:
        return _NoExtras()

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return str(self._name)

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def _drain_at_exit(reference: "weakref.ref[ProcessGroup]", handled: BaseException | None) -> None:
    # After an uncaught exception, the other ranks should hear of the failure at once. In
    # multiprocessing's children, that exception is still on its way. A child that was forked while
    # its parent `handled` an exception shows that one for good.
    error = getattr(sys, "last_value", sys.exc_info()[1])
    is_clean = error in (None, handled) or (isinstance(error, SystemExit) and not error.code)
    if (group := reference()) is not None and is_clean:
        with contextlib.suppress(dist.DistBackendError):
            group.drain()


def _op_of(opts: Any) -> Any:
    """`opts` may also be an operation, or None."""
    op = getattr(opts, "reduceOp", dist.ReduceOp.SUM if opts is None else opts)
    return op if type(op) is dist.ReduceOp else dist.ReduceOp(op)

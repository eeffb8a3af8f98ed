"""Sharing tensors. An envelope is the byte string that describes them to a receiver."""

import math
from collections.abc import Mapping, Sequence

from peermap import _native
from peermap._common import DEFAULT_TIMEOUT, Access, BytesLike, DeviceLike, StreamLike, TensorLike
from peermap._memory import Memory, Tensor, dtype_name


class TensorCalls:
    _native: _native.Client

    def empty(self, shape: int | Sequence[int], dtype: object, device: DeviceLike = None) -> Tensor:
        """Allocates a tensor as `alloc` does. It can be shared and published without a copy."""
        count = shape if isinstance(shape, int) else math.prod(shape)
        size = max(count * _native.itemsize(dtype_name(dtype)), 1)
        return Memory(_native.alloc(size, device, None)).tensor(shape, dtype)

    def share(
        self,
        tensor: TensorLike,
        *,
        opens: int = 1,
        stream: StreamLike = None,
        take_within: float | None = None,
        copy: bool = False,
        access: Access | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> bytes:
        """Lends a tensor of any framework, and returns the envelope that `receive` takes.

        The envelope can be received `opens` times, and only within `take_within` seconds if that is
        given. The memory is not reused until every receiver has dropped the tensor or died, even if
        this process deletes the tensor. Receivers see the results of the work that is now in
        `stream`, which defaults to the framework's current stream. With `copy`, receivers get a
        copy; ordinary host memory can be shared only that way.
        """
        return _native.share(
            self._native, tensor, False, opens, stream, take_within, copy, access, None, timeout
        )

    def share_dict(
        self,
        tensors: Mapping[str, TensorLike],
        *,
        opens: int = 1,
        stream: StreamLike = None,
        take_within: float | None = None,
        copy: bool = False,
        access: Access | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> bytes:
        """Like `share`, for `receive_dict`. Overlapping tensors also overlap in the receiver."""
        return _native.share(
            self._native, tensors, True, opens, stream, take_within, copy, access, None, timeout
        )

    def receive(
        self,
        envelope: BytesLike,
        *,
        device: DeviceLike = None,
        read_only: bool = False,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Tensor:
        """Opens a shared tensor, for use on the GPU where it lies or on the peer GPU `device`.

        The memory is returned to the sender once the tensor and everything made from it have been
        dropped.
        """
        return Tensor(
            _native.receive(
                self._native, envelope, False, _native.ARRAYS, device, read_only, timeout
            )
        )

    def receive_dict(
        self,
        envelope: BytesLike,
        *,
        device: DeviceLike = None,
        read_only: bool = False,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> dict[str, Tensor]:
        """As `receive`, for an envelope of `share_dict`."""
        arrays = _native.receive(
            self._native, envelope, True, _native.ARRAYS, device, read_only, timeout
        )
        return {name: Tensor(array) for name, array in arrays.items()}

    def outstanding(self) -> list[bytes]:
        """Returns this client's envelopes that are in transit or held, oldest first."""
        return _native.outstanding(self._native)

    def withdraw(self, envelope: BytesLike) -> None:
        """Makes one of this client's envelopes stale. Tensors already received stay valid.

        If this process received a tensor and then forwarded it, the loan still belongs to the
        tensor's owner. Only the owner can withdraw that loan or wait for it.
        """
        _native.withdraw(self._native, envelope)

    def wait_returned(self, envelope: BytesLike, timeout: float | None = None) -> None:
        """Waits until nobody holds or can still receive the envelope's tensors.

        The tensors may then be overwritten.
        """
        _native.wait_returned(self._native, envelope, timeout)

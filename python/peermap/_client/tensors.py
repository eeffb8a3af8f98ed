"""Tensors, which travel as envelopes."""

import math
from collections.abc import Mapping, Sequence

from peermap import _native
from peermap._common import DEFAULT_TIMEOUT, Access, BytesLike, DeviceLike, StreamLike, TensorLike
from peermap._memory import Memory, Tensor, dtype_name


class TensorCalls:
    _native: _native.Client

    def empty(self, shape: int | Sequence[int], dtype: object, device: DeviceLike = None) -> Tensor:
        """A tensor in new memory as from `alloc`, which can be shared and published uncopied."""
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

        The envelope can be received `opens` times, within `take_within` if that is given. The
        memory is kept from reuse until every receiver has dropped it or died, also if the tensor
        is deleted here. Receivers see the work that is now in `stream`, by default the
        framework's current one. With `copy` they get a copy, as ordinary host memory needs.
        """
        return _native.share(
            self._native, tensor, False, opens, stream, take_within, copy, access, timeout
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
        """As `share`, for `receive_dict`. Tensors that overlap do so in the receiver too."""
        return _native.share(
            self._native, tensors, True, opens, stream, take_within, copy, access, timeout
        )

    def receive(
        self,
        envelope: BytesLike,
        *,
        device: DeviceLike = None,
        read_only: bool = False,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Tensor:
        """Opens a shared tensor, for use on the GPU where it lies or on its peer `device`.

        It is returned to its sender when it and all that was made from it have gone.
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
        """This client's envelopes that are in transit or held, the oldest first."""
        return _native.outstanding(self._native)

    def withdraw(self, envelope: BytesLike) -> None:
        """Makes an envelope of this client's stale. Those who have received it keep their tensors.

        A received tensor that was sent on stays its owner's loan, which only the owner can
        withdraw or wait for.
        """
        _native.withdraw(self._native, envelope)

    def wait_returned(self, envelope: BytesLike, timeout: float | None = None) -> None:
        """Waits until nobody holds or can receive its tensors, so that they may be overwritten."""
        _native.wait_returned(self._native, envelope, timeout)

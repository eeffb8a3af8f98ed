"""A worker's hold on weights that replicas share.

vLLM replays CUDA graphs without calling the model, so a guard for each pass is not possible. The
worker instead holds one guard all the time. It lets go only while it sleeps, and inside the call
that brings an update, when it cannot serve anyway.
"""

import contextlib
import logging
import zlib
from collections.abc import Callable

import torch

import peermap.torch
from peermap._errors import Error
from peermap._names import Claim, Update
from peermap.vllm._placing import synchronize
from peermap.vllm._state import STAMP

_logger = logging.getLogger("vllm.peermap")
# How long a sleep waits for replicas that are falling asleep too.
_SLEEP_SECONDS = 0.2


def stop_for_mixed_weights(cause: Exception) -> SystemExit:
    """vLLM would survive an ordinary exception, and go on serving."""
    return SystemExit(f"peermap: the engine stops, and serves no mixed weights: {cause}")


class SharedWeights:
    def __init__(self, state: peermap.torch.AttachedStateDict, device: torch.device) -> None:
        self._client = peermap.torch.default_client()
        self._state, self._device = state, device
        self._guard: contextlib.ExitStack | None = None
        # The latest update's name lasts as long as this memory.
        self._receipt: object = None
        self.name = state.attachment.info.name
        # Pairs of a private tensor and the name's tensor that it was copied from.
        self.copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.wake()

    def _hold(self) -> None:
        if self._guard is None:
            guard = contextlib.ExitStack()
            guard.enter_context(self._state.guard())
            self._guard = guard

    def _let_go(self) -> None:
        synchronize(self._device)
        if self._guard is not None:
            self._guard.close()
        self._guard = None

    def _is_listed(self) -> bool:
        return self._state.attachment.info.state != "absent"

    def _take_turn(self) -> contextlib.AbstractContextManager[object]:
        """A lock among the replicas: the claim on a name that none of them ever publishes."""
        return self._client.attach_or_claim(f"{self.name} turn")

    def sleep(self) -> None:
        self._let_go()
        if not self._is_listed():
            return
        try:
            with self._take_turn():
                # An update can begin only if no replica holds a guard. A sleep would not wait for
                # them, and they would keep the old memory.
                self._client.update(self.name, timeout=_SLEEP_SECONDS).cancel()
                self._client.sleep(self.name)
        except Error as error:
            _logger.info("The weights stay where they are: %s", error)

    def wake(self) -> None:
        with self._take_turn():
            try:
                self._client.wake(self.name, timeout=None)
            except Error as error:
                # The weights of a name that was removed while it was awake are still mapped.
                if error.code != "NOT_FOUND":
                    raise
            self._hold()

    def refresh_copies(self) -> None:
        for own, shared in self.copies:
            own.copy_(shared)

    def _write(
        self, update: Update, identity: str, prepare: Callable[[], Callable[[], None]]
    ) -> None:
        try:
            write = prepare()
        except BaseException:
            update.cancel()
            raise
        write()
        for own, shared in self.copies:
            shared.copy_(own)
        self._state[STAMP].fill_(1 + zlib.crc32(identity.encode()))
        synchronize(self._device)
        # The name can be torn only by this same update, in a replica that has died since.
        update.whole = True

    def _apply_once(
        self, identity: str, prepare: Callable[[], Callable[[], None]], timeout: float
    ) -> bool:
        """The replicas choose a writer with a name, whose metadata then tells how it fared."""
        ballot = f"{self.name} update {identity[:32]}"
        found = self._client.attach_or_claim(ballot)
        with found:
            if not isinstance(found, Claim):
                if found.metadata:
                    raise RuntimeError(f"in the replica that wrote: {found.metadata.decode()}")
                return False
            outcome = b""
            try:
                with self._client.update(self.name, timeout=timeout) as update:
                    self._write(update, identity, prepare)
            except Exception as error:
                outcome = repr(error).encode()
                raise
            finally:
                self._receipt = receipt = self._client.alloc(1, "host")
                self._client.publish(ballot, [receipt], outcome)
        return True

    def update(
        self, identity: str, prepare: Callable[[], Callable[[], None]], timeout: float
    ) -> bool:
        """Returns whether this replica was the writer.

        `prepare` writes nothing, and returns the function that does.
        """
        if self._guard is None:
            raise RuntimeError("the weights are asleep; wake them before an update")
        if not self._is_listed():
            raise RuntimeError(f"{self.name} has been removed or replaced; restart the engine")
        self._let_go()
        try:
            wrote = self._apply_once(identity, prepare, timeout)
        finally:
            try:
                self._hold()
            except Error as error:
                raise stop_for_mixed_weights(error) from error
        return wrote

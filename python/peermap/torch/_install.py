"""Switches multiprocessing's queues, pipes and process arguments over to peermap, and back."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler

from peermap._errors import Error
from peermap.torch import _pickling, _queues

_DUMPS = classmethod(_pickling.dumps)


class _Heritage:
    """Installs peermap when it is unpickled. A spawned child unpickles it with its settings."""

    def __reduce__(self) -> tuple[Callable[..., "_Heritage"], tuple[float | None]]:
        return _inherit, (_pickling.sender.take_within,)


def _inherit(take_within: float | None) -> _Heritage:
    install(take_within=take_within)
    return _Heritage()


def _settings() -> dict[str, object]:
    """Returns the settings that multiprocessing copies to each new process."""
    settings: dict[str, object] = getattr(multiprocessing.current_process(), "_config", {})
    return settings


def install(*, take_within: float | None = None) -> None:
    """Makes torch.multiprocessing send CUDA tensors through peermap.

    This applies to the calling process, and to the processes that multiprocessing later creates
    from it. A tensor that nobody has received after `take_within` seconds is withdrawn. The process
    does not connect to the daemon until it sends its first tensor.
    """
    if take_within is not None and not take_within >= 0:
        raise Error("INVALID_ARGUMENT", "take_within must be 0 or more seconds, or None")
    _pickling.sender.take_within = take_within
    # Unlike a registered reducer, this is not undone by PyTorch's init_reductions.
    ForkingPickler.dump = _pickling.dump  # type: ignore[method-assign, assignment]
    if vars(ForkingPickler)["dumps"] is _pickling.stock_dumps:
        ForkingPickler.dumps = _DUMPS  # type: ignore[method-assign, assignment]
    _queues.install()
    _settings()["peermap"] = _Heritage()


def uninstall() -> None:
    """Restores PyTorch's own sharing. Tensors that were already sent can still be received."""
    _pickling.sender.take_within = None
    if vars(ForkingPickler).get("dump") is _pickling.dump:
        del ForkingPickler.dump
    if vars(ForkingPickler)["dumps"] is _DUMPS:
        ForkingPickler.dumps = _pickling.stock_dumps  # type: ignore[method-assign]
    _queues.uninstall()
    _settings().pop("peermap", None)

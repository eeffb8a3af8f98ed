"""A built model on shared weights, through its updates and sleeps."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from vllm.config import set_current_vllm_config

from peermap.vllm import _reloading
from peermap.vllm._shared import SharedWeights


def _refuse(*_arguments: Any, **_options: Any) -> NoReturn:
    raise RuntimeError("these weights are shared; change them with the transfer backend `peermap`")


def _refuse_copies(model: Any) -> None:
    """vLLM reloads weights in kernel format with each parameter's `copy_`."""
    for parameter in model.parameters():
        parameter.copy_ = _refuse


class SharedModel:
    def __init__(self, model: Any, config: Any, weights: SharedWeights) -> None:
        self._model, self._config, self._weights = weakref.ref(model), config, weights
        # Whether the model's own `load_weights` may run.
        self._is_updating = False
        load_weights = model.load_weights

        def checked(*arguments: Any, **options: Any) -> Any:
            if not self._is_updating:
                _reloading.abandon(model, config.model_config)
                _refuse()
            return load_weights(*arguments, **options)

        model.load_weights = checked
        _refuse_copies(model)

    @contextlib.contextmanager
    def _updating(self) -> Iterator[None]:
        model = self._model()
        if model is None:
            yield
            return
        for parameter in model.parameters():
            vars(parameter).pop("copy_", None)
        self._is_updating = True
        try:
            yield
        finally:
            self._is_updating = False
            _refuse_copies(model)

    def _catch_up(self) -> None:
        """Renews the private tensors, after another replica may have written an update."""
        self._weights.refresh_copies()
        model = self._model()
        if model is not None and self._config.weight_transfer_config is not None:
            with set_current_vllm_config(self._config):
                _reloading.derive_again(model)

    def update(
        self, identity: str, prepare: Callable[[], Callable[[], None]], timeout: float
    ) -> None:
        with self._updating():
            if not self._weights.update(identity, prepare, timeout):
                self._catch_up()

    def sleep(self) -> None:
        self._weights.sleep()

    def wake(self) -> None:
        self._weights.wake()
        with self._updating():
            self._catch_up()

"""A built model on shared weights, through its updates and sleeps."""

import weakref
from collections.abc import Callable
from typing import Any

from vllm.config import set_current_vllm_config

from peermap.vllm import _reloading
from peermap.vllm._shared import SharedWeights


class SharedModel:
    def __init__(self, model: Any, config: Any, weights: SharedWeights) -> None:
        self._model, self._config, self._weights = weakref.ref(model), config, weights
        # Whether the model's own `load_weights` may run.
        self._is_updating = False
        load_weights = model.load_weights

        def checked(*arguments: Any, **options: Any) -> Any:
            if not self._is_updating:
                _reloading.abandon(model, config.model_config)
                raise RuntimeError(
                    "these weights are shared; change them with the transfer backend `peermap`"
                )
            return load_weights(*arguments, **options)

        model.load_weights = checked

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
        self._is_updating = True
        try:
            if not self._weights.update(identity, prepare, timeout):
                self._catch_up()
        finally:
            self._is_updating = False

    def sleep(self) -> None:
        self._weights.sleep()

    def wake(self) -> None:
        self._weights.wake()
        self._catch_up()

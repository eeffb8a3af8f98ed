"""vLLM's entry point. It lies outside the package, which is loaded only when a user asks for it."""

import contextlib
import importlib
import logging
from typing import Any

_SUPPORTED = "0.36"


def _load(module: str, name: str) -> Any:
    version = importlib.import_module("vllm").__version__
    if not version.startswith(f"{_SUPPORTED}."):
        raise RuntimeError(
            f"this release of peermap fits vLLM {_SUPPORTED}, and this is vLLM {version}; "
            "install a pair that fits, or leave peermap out of vLLM's options"
        )
    return getattr(importlib.import_module(f"peermap.vllm.{module}"), name)


def __getattr__(name: str) -> Any:
    """vLLM's factories look these up when the engine is first used."""
    if name not in ("TransferEngine", "TrainerEngine"):
        raise AttributeError(name)
    return _load("transfer", name)


def _register_loader() -> None:
    from vllm.model_executor import model_loader

    class Loader(model_loader.BaseModelLoader):  # type: ignore[misc]
        def __new__(cls, load_config: object) -> Any:
            return _load("_loader", "Loader")(load_config)

    # vLLM would announce the loader in every process, also to users who never ask for it.
    logger = logging.getLogger(model_loader.__name__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        model_loader.register_model_loader("peermap")(Loader)
    finally:
        logger.disabled = was_disabled


def _register_transfer() -> None:
    from vllm.distributed.weight_transfer import factory

    factory.WeightTransferEngineFactory.register_engine("peermap", __name__, "TransferEngine")
    factory.WeightTransferTrainerFactory.register_engine("peermap", __name__, "TrainerEngine")


def register() -> None:
    for step in (_register_loader, _register_transfer):
        # An error here would stop any release of vLLM that lacks one of these hooks.
        with contextlib.suppress(Exception):
            step()

"""`from_pretrained`, on weights that the daemon keeps."""

import contextlib
import copy
import dataclasses
import fnmatch
import functools
import glob
import hashlib
import logging
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from peermap._client import Client
from peermap.torch import AttachedStateDict, default_client
from peermap.torch._extras import is_plain
from peermap.torch._guards import guard_method
from peermap.torch._loading import adopt
from peermap.transformers._checkpoint import Checkpoint, find_file, read_base_of_adapter
from peermap.transformers._store import Store

# With the original's defaults.
_HUB: dict[str, Any] = {
    "cache_dir": None,
    "force_download": False,
    "local_files_only": False,
    "proxies": None,
    "revision": "main",
    "subfolder": "",
    "token": None,
}
# With these the weights are not one checkpoint's plain tensors on one device.
_UNSHARED = (
    "device_mesh",
    "distributed_config",
    "gguf_file",
    "max_memory",
    "quantization_config",
    "state_dict",
    "target_lang",
    "tp_plan",
    "tp_size",
)
# These say how to load, and are no part of the configuration.
_LOADING = (
    "attn_implementation",
    "experts_implementation",
    "generation_config",
    "ignore_mismatched_sizes",
    "key_mapping",
    "output_loading_info",
    "use_kernels",
    "weights_only",
)

# By model type, the weights that a forward pass writes to.
_WRITTEN = {"rwkv": ["*.attention.output.weight", "*.feed_forward.value.weight"]}

_patching = threading.RLock()


@functools.cache
def _guard_model_methods() -> None:
    for name in ("resize_token_embeddings", "save_pretrained"):
        guard_method(transformers.PreTrainedModel, name)


def _one_device(device_map: Any) -> torch.device | None:
    if device_map is None:
        device_map = torch.get_default_device()
    if isinstance(device_map, dict):
        device_map = device_map.get("", "disk") if len(device_map) == 1 else "disk"
    if device_map in ("auto", "balanced", "balanced_low_0", "sequential"):
        device_map = ("cpu", "cuda", "disk")[min(torch.cuda.device_count(), 2)]
    device = None if device_map == "disk" else torch.device(device_map)
    if device is None or device.type not in ("cpu", "cuda"):
        return None
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    with _patching:
        stock = getattr(owner, name)
        setattr(owner, name, value)
        try:
            yield
        finally:
            setattr(owner, name, stock)


class _SkipWrites(TorchDispatchMode):
    """Some models write to their loaded weights as they initialize, as to clear a padding row."""

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__()
        self._storages = {one.untyped_storage() for one in state.values() if is_plain(one)}
        self.skipped = False

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        for index, formal in enumerate(function._schema.arguments):
            if formal.alias_info is not None and formal.alias_info.is_write:
                target = arguments[index] if index < len(arguments) else options.get(formal.name)
                if is_plain(target) and target.untyped_storage() in self._storages:
                    self.skipped = True
                    return target
        return function(*arguments, **options)


def _unfilled_keys(info: dict[str, Any]) -> set[str]:
    return {*info["missing_keys"], *(one[0] for one in info["mismatched_keys"])}


class _Request:
    """A call of `from_pretrained`, with its arguments sorted."""

    def __init__(
        self, model: str, kind: Any, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        self.model, self.arguments, self.given = model, arguments, options
        rest = dict(options)
        self.hub = {key: rest.pop(key) for key in _HUB if key in rest}
        self.loading = {key: rest.pop(key) for key in _LOADING if key in rest}
        self.device = _one_device(rest.pop("device_map", None))
        self.variant = rest.pop("variant", None)
        self.reads_safetensors = rest.pop("use_safetensors", None) is not False
        self.dtype = rest.pop("dtype", None) or rest.pop("torch_dtype", None) or "auto"
        self.remote = {
            key: rest.pop(key) for key in ("trust_remote_code", "code_revision") if key in rest
        }
        self.config = rest.pop("config", None)
        if not isinstance(self.config, transformers.PretrainedConfig):
            own = getattr(kind, "config_class", None)
            self.config, rest = (own or transformers.AutoConfig).from_pretrained(
                self.config or model,
                return_unused_kwargs=True,
                **self.hub,
                **({} if own else self.remote),
                **rest,
            )
            rest.pop("name_or_path", None)
        self.rest = rest
        self.kind = kind or self._usual_kind()

    def _usual_kind(self) -> Any:
        architecture = (self.config.architectures or [""])[0]
        for auto, path in getattr(self.config, "auto_map", {}).items():
            if self.remote and auto.startswith("AutoModel") and path.endswith(f".{architecture}"):
                return getattr(transformers, auto)
        return getattr(transformers, architecture, transformers.AutoModel)

    def can_be_shared(self) -> bool:
        settings = ("extra_files", "quantization_config", "transformers_weights")
        return (
            self.device is not None
            and not any(getattr(self.config, key, None) for key in settings)
            and all(self.given.get(key) is None for key in _UNSHARED)
        )

    def build_empty(self) -> Any:
        config = copy.deepcopy(self.config)
        with torch.device("meta"):
            if isinstance(self.kind, type) and issubclass(self.kind, transformers.PreTrainedModel):
                return self.kind(config, *self.arguments)
            return self.kind.from_config(config, **self.remote)

    def load_ordinarily(self, **changed: Any) -> Any:
        return self.kind.from_pretrained(self.model, *self.arguments, **self.given | changed)

    def convert(self) -> torch.nn.Module:
        """The model on the CPU, without the tensors that the checkpoint has not filled."""
        model, info = self.load_ordinarily(device_map=None, output_loading_info=True)
        for key in _unfilled_keys(info):
            owner, _, name = key.rpartition(".")
            setattr(model.get_submodule(owner), name, None)
        return model  # type: ignore[no-any-return]

    def finish(self, model: Any) -> None:
        """Does what the original does with the model's path once the weights are in."""
        model.name_or_path = model.config.name_or_path = self.model
        if model.can_generate() and hasattr(model, "adjust_generation_fn"):
            model.adjust_generation_fn(
                self.loading.get("generation_config"),
                False,
                None,
                self.model,
                trust_remote_code=self.remote.get("trust_remote_code"),
                **_HUB | self.hub | self.rest,
            )

    def _load_from(self, empty: Any, state: dict[str, Any], options: dict[str, Any]) -> Any:
        # An automatic class may have chosen a part of the configuration.
        config = self.config if type(empty.config) is type(self.config) else empty.config
        # transformers would allocate the model's whole size on the GPU, to load into it.
        with _replaced(transformers.modeling_utils, "caching_allocator_warmup", lambda *_, **__: 0):
            return type(empty).from_pretrained(
                None,
                *self.arguments,
                config=config,
                state_dict=dict(state),
                dtype=self.dtype,
                **options,
                **self.rest,
            )

    def find_stored_keys(self, empty: Any, checkpoint: Checkpoint) -> dict[str, str] | None:
        """The checkpoint's key for each key of the model that it fills.

        None if loading would copy a tensor, which no update would reach, or write to one. A trial
        on the meta device tells, because loading the real files could replace a name in use.
        """
        options = {
            "device_map": {"": "meta"},
            "ignore_mismatched_sizes": True,
            "key_mapping": self.loading.get("key_mapping"),
            "output_loading_info": True,
            # Kernels refuse the meta device.
            "use_kernels": False,
        }
        try:
            stored = checkpoint.read_headers()
            with (
                _replaced(transformers.modeling_utils.logger, "disabled", True),
                _replaced(transformers.utils.logging, "_tqdm_active", False),
                # It demands Accelerate for any device map.
                _replaced(transformers.modeling_utils, "check_and_set_device_map", lambda one: one),
                _SkipWrites(stored) as writes,
            ):
                model, info = self._load_from(empty, stored, options)
        except Exception:
            # Loading may need the tensors' values. Converting raises any other error again.
            return None
        if writes.skipped:
            return None
        keys = {one.untyped_storage(): key for key, one in stored.items()}
        unfilled, found = _unfilled_keys(info), {}
        for key, one in model.state_dict().items():
            if key not in unfilled and isinstance(one, torch.Tensor):
                if one.untyped_storage() not in keys:
                    return None
                found[key] = keys[one.untyped_storage()]
        return found

    def build(self, empty: Any, state: AttachedStateDict) -> Any:
        """Returns what the original would."""
        options = dict(self.loading)
        if self.device != torch.device("cpu"):
            options["device_map"] = {"": self.device}
        return self._load_from(empty, state, options)


def _as_stored(patterns: Iterable[str], stored_keys: dict[str, str]) -> Iterator[str]:
    """Translates patterns for the model's keys to patterns for the checkpoint's keys."""
    for pattern in patterns:
        renamed = [stored_keys[key] for key in fnmatch.filter(stored_keys, pattern)]
        yield from map(glob.escape, renamed)
        if not renamed or fnmatch.filter(stored_keys.values(), pattern):
            yield pattern


def _load_shared(request: _Request, empty: Any, store: Store) -> Any:
    _guard_model_methods()
    checkpoint = (
        Checkpoint.find(request.model, request.variant, request.hub)
        if request.reads_safetensors
        else None
    )
    stored_keys = request.find_stored_keys(empty, checkpoint) if checkpoint else None
    if checkpoint and stored_keys:
        private = list(_as_stored(store.private, stored_keys))
        state = dataclasses.replace(store, private=private).get_checkpoint(checkpoint.path)
    else:
        # Without safetensors, a snapshot's folder is named after its revision.
        folder = Path(find_file(request.model, "config.json", request.hub) or request.model).parent
        files = (
            checkpoint.shards if checkpoint else [folder] if os.path.isdir(request.model) else []
        )
        how = (type(empty), request.config.to_json_string(), request.dtype, request.arguments)
        also = (
            request.variant,
            request.loading.get("key_mapping"),
            request.loading.get("ignore_mismatched_sizes", False),
            request.rest,
            None if files else folder,
        )
        state = store.get_converted(
            request.model,
            repr((how, also, transformers.__version__)),
            files,
            request.convert,
        )
    assert state._reader is not None
    with state._reader.guard():
        # A converted state already has the results of such writes.
        with contextlib.nullcontext() if stored_keys else _SkipWrites(state):
            result = request.build(empty, state)
        model = result[0] if isinstance(result, tuple) else result
        if stored_keys:
            adopt(model, state)
        else:
            model.load_state_dict(state, strict=False, assign=True)
            # The state needed no conversions, but saving must undo those of the checkpoint.
            model._weight_conversions = None
    request.finish(model)
    return result


def _load_other(
    kind: Any, model: str, store: Store, arguments: Any, options: dict[str, Any]
) -> Any:
    """For a class such as SentenceTransformer, which loads in its constructor."""
    built = kind(model, *arguments, **options | {"device": "cpu"})
    configs = (
        part.config for part in built.modules() if isinstance(part, transformers.PreTrainedModel)
    )
    how = (
        kind,
        arguments,
        {key: one for key, one in options.items() if key != "token"},
        [config.to_json_string() for config in configs],
    )
    # Only the class knows which files it has read, so the weights themselves are the source.
    digest = hashlib.sha256()
    for tensor in built.state_dict().values():
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy())
    source = [f"weights:{digest.hexdigest()}"]
    state = store.get_converted(model, repr(how), source, lambda: copy.deepcopy(built))
    built.load_state_dict(state, assign=True)
    return built.to(store.device)


def from_pretrained(
    pretrained_model_name_or_path: str | os.PathLike[str],
    *model_args: Any,
    model_class: Any = None,
    name: str | None = None,
    private: str | Iterable[str] = (),
    client: Client | None = None,
    **options: Any,
) -> Any:
    """Like `model_class.from_pretrained`, but all processes share one read-only set of weights.

    The first caller loads and publishes them, or finds what `peermap load` has published. They stay
    until their `name` is removed, and are loaded anew when the files change. The default class is
    the one that saved the model. `private` is as in `peermap.torch.attach_state_dict`.

    A model that is quantized, spread over several devices or made of several checkpoints is loaded
    in the ordinary way.
    """
    model = os.fspath(pretrained_model_name_or_path)
    private = [private] if isinstance(private, str) else list(private)
    if model_class is not None and not hasattr(model_class, "from_pretrained"):
        device = _one_device(
            options.get("device") or ("cuda" if torch.cuda.is_available() else "cpu")
        )
        if device is None:
            return model_class(model, *model_args, **options)
        store = Store(client or default_client(), device, name, private)
        return _load_other(model_class, model, store, model_args, options)
    hub = {key: options[key] for key in _HUB if key in options}
    base = read_base_of_adapter(model, hub)
    if base is not None and base != model:
        own = ("adapter_kwargs", "adapter_name", "revision", "subfolder")
        rest = {key: one for key, one in options.items() if key not in own}
        result = from_pretrained(
            base,
            *model_args,
            model_class=model_class,
            name=name,
            private=private,
            client=client,
            **rest,
        )
        (result[0] if isinstance(result, tuple) else result).load_adapter(
            model,
            adapter_name=options.get("adapter_name", "default"),
            adapter_kwargs=hub | (options.get("adapter_kwargs") or {}),
        )
        return result
    request = _Request(model, model_class, model_args, options)
    if base is None and request.device is not None and request.can_be_shared():
        empty = request.build_empty()
        # A class with a loader of its own may read further files.
        stock: Any = transformers.PreTrainedModel.from_pretrained
        if type(empty).from_pretrained.__func__ is stock.__func__:
            private += _WRITTEN.get(request.config.model_type, [])
            store = Store(client or default_client(), request.device, name, private)
            return _load_shared(request, empty, store)
    logging.getLogger("peermap").warning(
        "%s is quantized, spread over devices or made of several checkpoints, so this process "
        "loads its own copy",
        model,
    )
    return request.load_ordinarily()

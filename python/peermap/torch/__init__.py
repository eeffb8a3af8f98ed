"""PyTorch's tensors between processes: faster than its own sharing, and safe when one dies.

    import peermap.torch
    peermap.torch.install()    # torch.multiprocessing now sends CUDA tensors through peermap

Importing this module also makes "peermap" a backend for `torch.distributed.init_process_group`.

The other calls take a `client`, by default one that the process makes when it first needs it.
"""

from peermap.torch import _distributed
from peermap.torch._connection import default_client
from peermap.torch._install import install, uninstall
from peermap.torch._loading import guard, names_of
from peermap.torch._pickling import rebuild_tensor, reduce_tensor
from peermap.torch._pool import allocator, mem_pool
from peermap.torch._reclaiming import reclaim
from peermap.torch._state_dicts import (
    AttachedStateDict,
    attach_state_dict,
    publish_state_dict,
    receive_state_dict,
    share_state_dict,
)
from peermap.torch._tensors import receive, record_stream, share
from peermap.torch._updates import update_state_dict

__all__ = [
    "AttachedStateDict",
    "allocator",
    "attach_state_dict",
    "default_client",
    "guard",
    "install",
    "mem_pool",
    "names_of",
    "publish_state_dict",
    "rebuild_tensor",
    "receive",
    "receive_state_dict",
    "reclaim",
    "record_stream",
    "reduce_tensor",
    "share",
    "share_state_dict",
    "uninstall",
    "update_state_dict",
]

# Pickles refer to this function by module, and must stay valid if it moves between private modules.
rebuild_tensor.__module__ = __name__

_distributed.register()

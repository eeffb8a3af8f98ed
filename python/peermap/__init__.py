"""Share GPU memory between the processes of one node, without copies, leaks or stale pointers.

    with peermap.connect() as client:
        envelope = client.share(tensor)    # plain bytes; send them by any means
        ...
        same = client.receive(envelope)    # in another process: DLPack, for any framework

`peermap.torch` has the same for PyTorch's tensors, queues and state dicts. Times are in seconds,
and a timeout of None never expires. Everything is thread-safe, and Ctrl-C interrupts any wait.
"""

import pkgutil

from peermap import _leaving, _native
from peermap._channels import ANY_TAG, Channel, Request, Transfer, wait_all, wait_any
from peermap._client import Client, Notice, Stats, connect
from peermap._common import Access
from peermap._errors import Error
from peermap._groups import Group
from peermap._memory import Buffer, Loan, Memory, Tensor, View
from peermap._names import Attachment, Claim, NameInfo, Update, Watch
from peermap._ordering import Event, Timeline
from peermap._policy import Policy
from peermap._process import DeviceInfo, devices, progress, take_progress
from peermap._streams import Stream, synchronize
from peermap._token import Token

# protoc puts the stubs of the daemon's protocol into peermap.v1, in a folder of the user's.
__path__ = pkgutil.extend_path(__path__, __name__)

__version__: str = _native.version()

_leaving.watch_exit()

__all__ = [
    "ANY_TAG",
    "Access",
    "Attachment",
    "Buffer",
    "Channel",
    "Claim",
    "Client",
    "DeviceInfo",
    "Error",
    "Event",
    "Group",
    "Loan",
    "Memory",
    "NameInfo",
    "Notice",
    "Policy",
    "Request",
    "Stats",
    "Stream",
    "Tensor",
    "Timeline",
    "Token",
    "Transfer",
    "Update",
    "View",
    "Watch",
    "connect",
    "devices",
    "progress",
    "synchronize",
    "take_progress",
    "wait_all",
    "wait_any",
]

# Make tracebacks and pickles use the public names, not those of the private modules.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__

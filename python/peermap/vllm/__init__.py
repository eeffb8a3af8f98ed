"""The plug-in for vLLM: `--load-format peermap`, and the weight-transfer backend `peermap`.

vLLM finds the plug-in by itself. A trainer calls `send_weights`, and need not have vLLM installed.
"""

from peermap.vllm._sending import send_weights

__all__ = ["send_weights"]

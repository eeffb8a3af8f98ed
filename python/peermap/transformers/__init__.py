"""Loads a Hugging Face model once for all the processes of a node.

model = peermap.transformers.from_pretrained("meta-llama/Llama-3.1-8B", device_map="cuda")
"""

from peermap.transformers._loading import from_pretrained

__all__ = ["from_pretrained"]

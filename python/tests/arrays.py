"""Stand-ins for the arrays of other frameworks."""


class Foreign:
    """Another library's array, whose memory is reused once it has been collected."""

    def __init__(self, memory):
        self.memory = memory

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.memory.__dlpack__(stream=stream)


class Interfaced:
    def __init__(self, memory, **fields):
        self.memory = memory
        self.__cuda_array_interface__ = memory.__cuda_array_interface__ | fields


def describe(tensor):
    return tensor.shape, tensor.strides, tensor.dtype, tensor.device

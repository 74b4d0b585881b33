"""Makes the real torch's and JAX's CPU arrays pass, with treepack, for arrays on the stand-in's GPUs."""

import driver


def torch():
    import torch
    from treepack._frameworks import torch as adapter

    export = torch.Tensor.__dlpack__
    torch.Tensor.__dlpack__ = lambda tensor, stream: driver.as_on_gpu(export(tensor), 0, stream)
    torch.Tensor.__dlpack_device__ = lambda tensor: (driver.CUDA, 0)
    adapter._is_on_gpu = lambda tensor: True
    adapter._synchronize = lambda tensor: driver.on(0, "cuCtxSynchronize")


def jax():
    from jax._src.array import ArrayImpl
    from treepack._frameworks import jax as adapter

    export = ArrayImpl.__dlpack__
    ArrayImpl.__dlpack__ = lambda array, stream: driver.as_on_gpu(export(array), array.device.id % 2, stream)
    ArrayImpl.__dlpack_device__ = lambda array: (driver.CUDA, array.device.id % 2)
    adapter._is_on_host = lambda array: False

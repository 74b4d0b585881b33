"""torch's tensors go through DLPack both ways, with little more memory on either side."""

import treepack
from common import (
    MIB,
    GpuPeak,
    HostPeak,
    gpu_usage,
    report,
    run_checks,
    sized,
    start_torch,
    through_dlpack,
    wait_until_pinned,
)

torch, device = start_torch()
DTYPES = [
    "float32",
    "float64",
    "bfloat16",
    "float16",
    "float8_e4m3fn",
    "float8_e5m2",
    "complex64",
    "int64",
    "uint8",
]


def noise(shape, dtype):
    """Any bits, NaNs too."""
    dtype = getattr(torch, dtype)
    return torch.randint(
        256, (*shape[:-1], shape[-1] * dtype.itemsize), dtype=torch.uint8, device=device
    ).view(dtype)


def bits(tensor):
    plain = tensor.cpu().resolve_conj().flatten().clone(memory_format=torch.contiguous_format)
    return (
        tensor.device,
        tensor.dtype,
        tensor.shape,
        plain.view(torch.uint8).numpy().tobytes() if plain.numel() else b"",
    )


def assert_same(found, expected):
    for index, (tensor, wanted) in enumerate(zip(found, expected, strict=True)):
        assert bits(tensor) == wanted, f"tensor {index}, {tensor.dtype}{list(tensor.shape)}"


def every_dtype_comes_back():
    tree = [noise((301, 77), dtype) for dtype in DTYPES]
    tree += [noise((3001, 1777), "float32"), tree[-1] > 9, tree[-1][:0], tree[0][1, 1].clone(), tree[0][5:9]]
    expected, nbytes = list(map(bits, tree)), sum(tensor.nbytes for tensor in tree)
    with through_dlpack(from_gpu=nbytes, to_gpu=nbytes):
        assert_same(treepack.loads(treepack.dumps(tree)), expected)
    with treepack.CheckpointManager("run") as manager, through_dlpack(from_gpu=nbytes, to_gpu=nbytes):
        manager.save(1, tree)
        tree[len(DTYPES)].zero_()
        assert_same(manager.restore().tree, expected)
    assert gpu_usage()["pageable"] == 0, "the driver refused to pin memory"


def tensors_that_are_not_contiguous_need_no_second_copy():
    side = sized(1024, 256)
    tree = [
        noise((side, side, 5, 5), "float32").to(memory_format=torch.channels_last) for _ in range(sized(4, 1))
    ]
    tree += [noise((side, 999), "bfloat16")[::2, 5:], noise((50, 60), "float8_e4m3fn").T]
    tree += [torch.randn(9, 9, dtype=torch.complex64, device=device).conj()]
    expected = list(map(bits, tree))
    with treepack.CheckpointManager("run") as manager, GpuPeak(torch) as gpu:
        with through_dlpack(from_gpu=sum(tensor.nbytes for tensor in tree)):
            manager.save(1, tree)
        for tensor in tree:
            tensor.zero_()
        manager.restore(into=tree)
    assert_same(tree, expected)
    report(
        f"Saving and restoring tensors that are not contiguous took {gpu.rise / MIB:.0f} MiB more on the GPU."
    )
    assert gpu.rise <= 40 * MIB


def a_restore_in_place_takes_no_room_and_prepares_the_next_snapshot():
    tree = [noise((sized(64, 20) * MIB,), "uint8") for _ in range(sized(8, 2))]
    expected, nbytes = list(map(bits, tree)), sum(tensor.nbytes for tensor in tree)
    with treepack.CheckpointManager("run") as manager:
        manager.save(1, tree)
    for tensor in tree:
        tensor.zero_()
    with GpuPeak(torch) as gpu, HostPeak() as host, through_dlpack(to_gpu=nbytes):
        treepack.CheckpointReader("run").restore(into=tree)
    assert_same(tree, expected)
    report(
        f"A restore in place took {gpu.rise / MIB:.0f} MiB more on the GPU and {host.rise / MIB:.0f} on the host."
    )
    assert gpu.rise == 0 and host.rise <= 128 * MIB

    with treepack.CheckpointManager("run") as manager:
        kept = gpu_usage()["pinned"]
        manager.restore(into=tree)
        wait_until_pinned(kept + nbytes)
        prepared = gpu_usage()["pinned"]
        manager.save(2, tree)
        assert gpu_usage()["pinned"] <= prepared + 32 * MIB


def main():
    run_checks(
        every_dtype_comes_back,
        tensors_that_are_not_contiguous_need_no_second_copy,
        a_restore_in_place_takes_no_room_and_prepares_the_next_snapshot,
    )

"""A save and a restore come after 200 ms of queued work, on any stream. Each control shows that they need to wait."""

import contextlib
import functools
import time
from unittest import mock

import treepack
from common import IS_REHEARSAL, MIB, report, run_checks, sized, start_torch

torch, device = start_torch()
streams = torch.get_device_module(device)
matrix = torch.rand(sized(8192, 64), sized(8192, 64), device=device)
product = torch.empty_like(matrix)


@functools.cache
def products_in_200_ms():
    for _ in range(2):
        streams.synchronize()
        start = time.perf_counter()
        torch.mm(matrix, matrix, out=product)
        streams.synchronize()
    return sized(int(0.2 / (time.perf_counter() - start)) + 1, 1)


@functools.cache
def the_stream():
    """It takes no turns with the default stream. torch's CPU has only the name of one."""
    if IS_REHEARSAL:
        import driver

        return streams.Stream(), driver.Stream()
    return streams.Stream(), contextlib.nullcontext()


@contextlib.contextmanager
def on_the_stream():
    own, stand_in = the_stream()
    with streams.stream(own), stand_in:
        yield


def settle():
    streams.synchronize()
    if IS_REHEARSAL:
        import driver

        driver.on(0, "cuCtxSynchronize")


def with_late_sevens(work, is_current, is_transposed=False):
    """Gives `work` a tensor of zeros that the stream is going to fill with sevens. Returns both their contents."""
    tensor, count = torch.zeros(1024, MIB // 1024, dtype=torch.uint8, device=device), products_in_200_ms()
    # The first round loads kernels, allocates and pins, any of which may wait for the whole GPU.
    for _ in range(2):
        tensor.zero_()
        settle()
        with on_the_stream():
            for _ in range(count):
                torch.mm(matrix, matrix, out=product)
            if IS_REHEARSAL:
                import driver

                driver.queue_fill(tensor.data_ptr(), 7, tensor.nbytes)
            else:
                tensor.fill_(7)
        with on_the_stream() if is_current else contextlib.nullcontext():
            result = work(tensor.T if is_transposed else tensor)
        settle()
    return result, tensor.unique().tolist()


def saved(tensor, **options):
    treepack.save("a.npy", tensor, **options)
    return sorted(set(treepack.load("a.npy", device="numpy").tobytes()))


def snapshot(tensor):
    with treepack.CheckpointManager("run") as manager:
        manager.save(len(manager.steps()), tensor)
        return sorted(set(manager.restore(device="numpy").tree.tobytes()))


unwaited = functools.partial(saved, wait_for_gpu=False)


def a_save_waits_for_the_current_stream():
    for work in (saved, snapshot, unwaited):
        assert with_late_sevens(work, is_current=True)[0] == [7]
    export = torch.Tensor.__dlpack__
    with mock.patch.object(torch.Tensor, "__dlpack__", lambda tensor, stream: export(tensor, stream=-1)):
        assert with_late_sevens(unwaited, is_current=True)[0] == [0], "the control with no wait did not fail"
    report("With no wait for the current stream, the control saved old data, as it should.")


def a_save_waits_for_a_side_stream():
    for work in (saved, snapshot):
        for is_transposed in (False, True):
            assert with_late_sevens(work, False, is_transposed)[0] == [7]
    assert with_late_sevens(unwaited, is_current=False)[0] == [0], "the control with no wait did not fail"
    report("With no wait for a side stream, the control saved old data, as it should.")


def a_restore_waits_for_a_side_stream():
    eights = torch.full((1024, 1024), 8, dtype=torch.uint8, device=device)
    treepack.save("eights.json", eights)
    restore = functools.partial(treepack.restore_into, "eights.json")
    for is_transposed in (False, True):
        assert with_late_sevens(restore, False, is_transposed)[1] == [8]
    control = with_late_sevens(lambda tensor: tensor.copy_(eights), is_current=False)
    assert control[1] == [7], "the control with no wait did not fail"
    report("With no wait for a side stream, the control's restore was overwritten, as it should be.")


def main():
    run_checks(
        a_save_waits_for_the_current_stream, a_save_waits_for_a_side_stream, a_restore_waits_for_a_side_stream
    )

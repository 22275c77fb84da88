"""The test bed: Ascend's real torch-npu wheel over a stand-in for CANN. See docs/test-bed.md.

    build.py, cann.c    fetch the wheel, and compile the libraries that it loads
    card.py             the chip and the CANN release that a process poses as
    host.py             a card's tensors as the CPU sees them
    plain.py            torch's own operators
    fused/              Ascend's fused operators, with their limits
    collectives.py      hccl, carried by gloo

Tests come in through `tests.support.npu`.
"""


def install():
    """Give the operators their arithmetic. The last line of the bed's `torch_npu` calls this."""
    from tests.support.bed import collectives, fused, plain

    plain.install()
    fused.install()
    collectives.install()

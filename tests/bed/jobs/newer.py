"""An Ascend 950, the first chip with float8."""

import torch
import torch.nn.functional as F
from checks import assert_agrees, random, serve


def test_it_casts_to_float8():
    x = random(4, 4)
    assert x.npu().to(torch.float8_e4m3fn).float().cpu().equal(x.to(torch.float8_e4m3fn).float())


def test_scaled_mm():
    a, b = (random(*shape).to(torch.float8_e4m3fn) for shape in ((16, 32), (48, 32)))
    rows, columns = random(16, 1), random(48, 1)
    product = torch._scaled_mm(
        a.npu(), b.npu().T, rows.npu(), columns.npu().T, out_dtype=torch.float32
    )
    torch.testing.assert_close(product.cpu(), (a.float() * rows) @ (b.float() * columns).T)


def test_sdpa():
    sdpa = F.scaled_dot_product_attention
    assert_agrees(sdpa, sdpa, *(random(2, 2, 4, 8) for _ in range(3)))


if __name__ == "__main__":
    serve(globals())

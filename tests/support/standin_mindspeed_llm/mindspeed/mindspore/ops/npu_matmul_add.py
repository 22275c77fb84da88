def npu_matmul_add_fp32(total_input, grad_output, grad):
    return __name__

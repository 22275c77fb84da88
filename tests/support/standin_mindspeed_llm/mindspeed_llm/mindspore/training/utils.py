import megatron.training  # noqa: F401
import mindspeed_llm.training.utils  # noqa: F401


def _compute_actual_seq_len(origin_seq):
    return __name__


def get_batch_on_this_tp_rank(data_iterator):
    return __name__

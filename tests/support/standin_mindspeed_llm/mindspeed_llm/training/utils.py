from mindspeed_llm.tasks.dataset.shared_memory_manager import SharedMemoryManager  # noqa: F401


def _compute_actual_seq_len(origin_seq):
    return __name__


def get_batch_on_this_tp_rank(data_iterator):
    return __name__

def get_batch_on_this_tp_rank(data_iterator):
    return __name__

class SharedMemoryManager:
    pass

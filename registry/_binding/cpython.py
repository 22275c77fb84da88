"""The one thing that deleting an attribute does not undo in CPython."""

import ctypes

from registry._modules import direct_subclasses

_TP_NEW = 65  # Py_tp_new, in the stable ABI


def inherit_allocator(cls: type) -> None:
    """Give a class that lost its own `__new__` the C allocator of its base again.

    CPython keeps dispatching through the slot that the assignment installed, and `object.__new__`
    then refuses every constructor argument. No Python-level call resets that slot.
    """
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    get_slot = prototype(("PyType_GetSlot", ctypes.pythonapi))
    definer = next(base for base in cls.__mro__ if "__new__" in vars(base))
    if isinstance(vars(definer)["__new__"], staticmethod):
        return  # written in Python, so the dispatching slot is the right one
    words = ctypes.c_void_p * (type.__basicsize__ // ctypes.sizeof(ctypes.c_void_p))
    fields = words.from_address(id(cls))
    fields[fields[:].index(get_slot(cls, _TP_NEW))] = get_slot(cls.__base__, _TP_NEW)
    for subclass in direct_subclasses(cls):
        inherit_allocator(subclass)

"""The bundled fixes. The wheel has them in this folder; a checkout has them in `patches/`."""

from registry._bundle import CHECKOUT

if CHECKOUT:
    __path__.append(f"{CHECKOUT}/patches")

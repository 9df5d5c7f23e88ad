"""Outline, measure and grade Pap-stained cervical cells. For research, not a medical device."""

import lazy_loader

__version__ = "0.1.0"

# The exports are listed in __init__.pyi and loaded on first use, so that importing is fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""PyTorch code that rebuilds cytograde's weights. It is not part of the wheel.

`prepare` and `export` use cytograde. `train` reads only the archive that `prepare` writes, so it
runs on any machine with PyTorch and timm.
"""

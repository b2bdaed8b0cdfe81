"""Fine-tune diffusion world models for stability, and measure it."""

import lazy_loader

__version__ = "0.2.0"
# The names are listed in __init__.pyi. Each is imported on first use, so that the command line starts without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

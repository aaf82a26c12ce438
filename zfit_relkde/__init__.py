"""Relative kernel density estimation on Dalitz plots and other phase spaces, as zfit PDFs.

The public names are listed in `__init__.pyi`. Each is imported on first use, as zfit and TensorFlow take seconds.
"""

from importlib import import_module
from importlib.metadata import version

import lazy_loader
import wrapt

__version__ = version("zfit_relkde")
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# zfit's HS3 reader needs the patches, also in a program that uses no name of this package.
wrapt.register_post_import_hook(lambda _: import_module(".compat.patches", __name__).install_patches(), "zfit")

"""What can go wrong. Each message says what to do about it."""


class Error(Exception):
    pass


class LoadError(Error):
    """The folder is not a whole bundle, or this machine cannot run it."""


class InputError(Error, ValueError):
    """The model cannot run on these inputs. It stays usable."""

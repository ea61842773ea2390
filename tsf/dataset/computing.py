"""A dataset's methods for tensors that are computed from others."""

from tsf.dataset.versions import Versioned


class Computing(Versioned):
    pass

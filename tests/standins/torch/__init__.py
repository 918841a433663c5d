"""A stand-in for torch that imports at once. Its "tensors" are Python floats."""

import contextlib
import pickle

from torch import export, fx, nn  # noqa: F401

no_grad = contextlib.nullcontext


class Tensor:
    pass


def manual_seed(seed):
    pass


def get_rng_state():
    return 0


def ones(*shape):
    return 1.0


def save(value, stream):
    pickle.dump(value, stream)


def load(stream, weights_only):
    return pickle.load(stream)

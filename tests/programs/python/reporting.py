"""How a program reports: a digest when it ends, and its stacks if it crashes or is stopped."""

import faulthandler
import hashlib
import signal

import numpy as np

faulthandler.enable(all_threads=False)
faulthandler.register(signal.SIGTERM, chain=True)


def digest_of(arrays):
    digest = hashlib.sha256()
    for array in arrays:
        # Results that have collapsed would agree whatever went wrong on the way.
        assert np.isfinite(array).all(), "a result is not finite"
        assert array.any(), "a result is all zeros"
        digest.update(np.ascontiguousarray(array))
    return digest.hexdigest()[:16]


def print_digest(arrays):
    print("digest", digest_of(arrays), flush=True)

"""The one lock, under which threads compile and load code. A `fork` waits for it."""

import os
import threading

LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

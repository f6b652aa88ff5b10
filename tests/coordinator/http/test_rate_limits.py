import threading
import time
from concurrent.futures import ThreadPoolExecutor

from limits.storage import storage_from_string

import ipev_coordinator.app  # noqa: F401 (registers the storage)


def test_hits_from_many_threads_are_all_counted(monkeypatch):
    storage = storage_from_string("locked-memory://")
    storage.timer.join()

    class SlowToStart(threading.Timer):
        @property
        def start(self):
            time.sleep(0.01)
            return storage.timer._start

        _start = threading.Timer.start

    # The pause lets another thread replace the timer between its creation and its start.
    monkeypatch.setattr(threading, "Timer", SlowToStart)
    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(lambda _: storage.incr("key", 60), range(8)))
    assert sorted(counts) == list(range(1, 9))

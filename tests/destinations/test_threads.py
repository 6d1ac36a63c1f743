import threading
from queue import SimpleQueue

from batchgate.destinations.python.threads import Threads


def test_no_job_waits_for_one_that_blocks_and_closing_ends_the_threads():
    threads, ran_on = Threads(), SimpleQueue()
    everyone = threading.Barrier(21, timeout=60)

    def job():
        ran_on.put(threading.current_thread())
        everyone.wait()

    used = set()
    for _ in range(3):
        for _ in range(20):
            threads.start(job)
        everyone.wait()
        used |= {ran_on.get() for _ in range(20)}
    assert len(used) >= 20
    threads.close()
    for thread in used:
        thread.join(60)
    assert not any(thread.is_alive() for thread in used)

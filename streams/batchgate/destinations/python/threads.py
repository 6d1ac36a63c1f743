"""Threads for blocking calls: as many as are blocked, and no more awake than there is work for.

All are daemons. Those of `concurrent.futures` are joined at exit, so one hung call would keep the process.
"""

from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from threading import Lock, Thread


class Threads:
    """One thread is woken at a time, and it wakes the next before it starts a job. So no job waits for another.

    Waking one for each job would set a crowd contending for the interpreter, where one could do all the quick jobs.
    """

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._lock = Lock()
        self._alarms: SimpleQueue[bool] = SimpleQueue()
        self._asleep = 0
        self._one_is_waking = self._closed = False

    def start(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.append(job)
            self._wake_one()

    def close(self) -> None:
        with self._lock:
            for _ in range(self._asleep):
                self._alarms.put(False)
            self._asleep, self._closed = 0, True

    def _wake_one(self) -> None:
        if self._jobs and not self._one_is_waking:
            if self._asleep:
                self._asleep -= 1
                self._alarms.put(True)
            else:
                Thread(target=self._serve, name="handler", daemon=True).start()
            self._one_is_waking = True

    def _serve(self) -> None:
        wanted = True
        while wanted:
            with self._lock:
                self._one_is_waking = False
            while job := self._next_job():
                job()
            wanted = self._alarms.get()

    def _next_job(self) -> Callable[[], None] | None:
        with self._lock:
            if not self._jobs:
                if self._closed:
                    self._alarms.put(False)
                else:
                    self._asleep += 1
                return None
            job = self._jobs.popleft()
            self._wake_one()
            return job

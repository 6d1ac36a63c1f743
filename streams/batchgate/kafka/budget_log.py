"""Carries budget claims to the log that all workers share, and everyone's claims back."""

from functools import partial

from msgspec import DecodeError, json

from batchgate.kafka import clients
from batchgate.kafka.reading import assign, next_records
from batchgate.kafka.shell import Shell, log
from batchgate.records.budget import Claim


class BudgetLog:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._topic = shell.names.budget
        self._producer = clients.producer(shell.topology, {"linger.ms": 0, "message.timeout.ms": 20_000})

    def append(self, claims: list[Claim]) -> None:
        """A claim that is lost never comes back, and the core then takes its batch back and claims again."""
        for claim in claims:
            try:
                self._producer.produce(self._topic, json.encode(claim), claim.tenant.encode(), 0)
            except BufferError:
                log.warning("claim_dropped", detail="The broker is not taking records.")

    def run(self) -> None:
        shell, decoder = self._shell, json.Decoder(Claim)
        consumer = clients.consumer(shell.topology, {"enable.partition.eof": False})
        assign(consumer, self._topic, [0])
        while not shell.closing.is_set():
            self._producer.poll(0)
            for message in next_records(consumer, self._topic):
                try:
                    claim = decoder.decode(message.value() or b"")
                except DecodeError, UnicodeDecodeError:
                    log.warning("claim_unreadable", offset=message.offset())
                else:
                    shell.post(partial(shell.engine.claimed, claim, message.timestamp()[1] / 1000))
        consumer.close()

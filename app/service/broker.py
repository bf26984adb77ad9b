"""The API's side of the broker: it sends batches' ids, and looks after the workers' queues."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from workers.tasks.queue import TASK, make_celery, queue_name

_BINDING = "_kombu.binding."


class Broker:
    def __init__(self, url: str) -> None:
        # The tables of kombu's SQL transport use this, and the first query of them sets it off.
        warnings.filterwarnings("ignore", "The ``noload`` loader strategy is deprecated")
        self._celery = make_celery(url)
        self._sending = self._celery.connection_for_write()

    def send(self, worker_id: str, batch_id: int) -> None:
        """Tells a worker of a batch. Only one thread may call this."""
        try:
            queue = queue_name(worker_id)
            self._celery.send_task(TASK, args=[batch_id], queue=queue, connection=self._sending)
        except Exception:
            # After a failover, the old connection would lead to a read-only replica for ever.
            self._sending.collect()
            self._sending = self._celery.connection_for_write()
            raise

    def ping(self) -> None:
        """Raises unless the broker takes a write, as a replica does not."""
        with self._channel() as channel:
            channel.queue_purge(queue_name("none"))

    def tidy(self, workers: Collection[str]) -> None:
        """Deletes every queue but those of `workers`. One that comes back makes its queue anew."""
        kept = set(map(queue_name, workers))
        with self._channel() as channel:
            if hasattr(channel, "queue_cls"):
                _tidy_sqlite(channel, kept)
                return
            for key in channel.client.scan_iter(f"{_BINDING}{queue_name('*')}", count=1000):
                if (name := key.decode().removeprefix(_BINDING)) not in kept:
                    # kombu deletes only what the same channel has declared.
                    queue = self._celery.amqp.queues.new_missing(name)(channel)
                    queue.declare()
                    queue.delete()

    @contextmanager
    def _channel(self) -> Iterator[Any]:
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            yield connection.default_channel


def _tidy_sqlite(channel: Any, kept: set[str]) -> None:
    """kombu's SQL transport never removes a queue, nor a message that it has delivered."""
    session, queues, messages = channel.session, channel.queue_cls, channel.message_cls
    gone = queues.name.not_in(kept)
    spent = ~messages.visible | messages.queue_id.in_(session.query(queues.id).filter(gone))
    session.query(messages).filter(spent).delete(synchronize_session=False)
    session.query(queues).filter(gone).delete(synchronize_session=False)
    session.commit()

"""The Celery app. Each worker has a queue of its own, and a message is one batch's id."""

import os
import ssl

from celery import Celery
from celery.loaders.app import AppLoader

TASK = "shaderaudit.batch"


def queue_name(worker_id: str) -> str:
    return f"shaderaudit.{worker_id}"


def make_celery(broker_url: str) -> Celery:
    # These are some other program's, and Celery would let them override what is set here.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    # Given by name, the loader would be imported with the working directory on sys.path.
    celery = Celery(
        "shaderaudit", broker=broker_url, loader=AppLoader, fixups=[], set_as_current=False
    )
    celery.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        # Leases in the database recover lost work, so Celery acknowledges at once and never
        # retries. The API sends a worker no more than it has room for, so prefetch is free.
        task_acks_late=False,
        task_publish_retry=False,
        worker_prefetch_multiplier=0,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        # A primary that is made a replica answers with errors, which would end the worker.
        broker_channel_error_retry=True,
    )
    if broker_url.startswith("sqla+"):
        from kombu.transport.sqlalchemy import Transport

        # As a transport option, this would be passed on to SQLAlchemy's create_engine.
        Transport.polling_interval = 0.05
    else:
        celery.conf.broker_transport_options = {
            "socket_timeout": 10,
            "socket_connect_timeout": 5,
            "socket_keepalive": True,
        }
    if broker_url.startswith("rediss://"):
        # Left to itself, kombu accepts any certificate.
        celery.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    return celery

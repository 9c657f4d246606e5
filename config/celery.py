"""Two queues: `short` for what only touches the database, and `long` for anything that waits on a cloud.

A task names its queue, and `every=SECONDS` if beat should send it. With `gives_way=True`, other tasks go first.
"""

import os
from typing import Any

from celery import Celery, signals
from django.conf import settings
from django.db import close_old_connections

from core import disk

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

# Celery's own Django fix-up would reconnect to the database for every task.
app = Celery("skyfare", fixups=[])
app.conf.update(
    task_default_queue="short",
    task_ignore_result=True,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_prefetch_multiplier=0,  # a thread pool that has to wait for acknowledgements stalls for a second at a time
)
if settings.REDIS_URL:
    app.conf.broker_url = settings.REDIS_URL
    app.conf.broker_transport_options = {"socket_connect_timeout": 2, "socket_timeout": 10, "max_retries": 0}
    app.conf.broker_transport_options["ack_emulation"] = False  # a lost message is sent again from its row
else:
    app.conf.broker_url = "memory://localhost"  # only so that Celery does not look for AMQP
    app.conf.broker_transport = "operations.broker:Transport"
    app.conf.broker_transport_options = {"folder": str(settings.HOME / "queues")}
app.set_default()
app.autodiscover_tasks([name for name in settings.INSTALLED_APPS if "." not in name])


@signals.task_prerun.connect
def _drop_broken_connections(task: Any, **_: Any) -> None:
    if not task.request.is_eager:
        close_old_connections()


@signals.task_failure.connect
def _notice_a_full_database(exception: BaseException, **_: Any) -> None:
    disk.note_if_database_is_full(exception)


@signals.setup_logging.connect
def _keep_djangos_logging(**_: Any) -> None:
    pass

"""The service's log: one JSON object a line, on stderr."""

import json
import logging
from datetime import UTC, datetime

_FIELDS = ("job", "batch", "worker", "project", "comparison")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
        }
        line |= {name: value for name in _FIELDS if (value := getattr(record, name, None))}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Libraries say too much at INFO: httpx logs every URL, and a webhook's URL is a secret.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("app", "workers"):
        logging.getLogger(package).setLevel(logging.INFO)

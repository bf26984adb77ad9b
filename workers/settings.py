"""Reads the SHADERAUDIT_* variables, for every command, the service and its workers."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from platformdirs import user_data_path
from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator

from workers.errors import TroubleError

PREFIX = "SHADERAUDIT_"

# Where kombu cannot read a URL, its error quotes a piece of the password.
_REDIS_URL = r"rediss?://([^/?#;\[\]]*@)?([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/\d*)?(\?[^;@]*)?"

# Beside these and `ssl_*`, any option is a TypeError in kombu.
_BROKER_OPTIONS = ("connect_timeout", "credential_provider", "heartbeat", "password", "userid")


class Settings(BaseModel, validate_default=True):
    """Each field is the variable of its name. An empty variable counts as one that is not set."""

    home: Path = Field(default_factory=lambda: user_data_path("shaderaudit"))
    """The folder for toolchains and the service's data, which may not exist yet."""
    sandbox: str = "auto"
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    storage_url: str = Field("", pattern=r"^(s3://[^\s/@:]+(/\S*)?)?$")
    """The bucket for sources, artifacts and bundles, which otherwise lie in `home`."""
    public_url: str = Field("", pattern=r"^(https?://\S+)?$")
    """Where people reach the dashboard. `serve` falls back on the address it listens on."""
    url: str = ""
    """Where `submit` and workers reach the API. They check it, so that `check` need not."""
    token: SecretStr = SecretStr("")
    project: str = ""
    """The project that commands mean, if their token covers several."""
    worker_token: SecretStr | None = Field(None, min_length=20)

    lease_seconds: float = Field(30, ge=1, le=86_400)
    retention_days: float = Field(30, gt=0, le=36_500)
    max_upload_mb: int = Field(512, ge=1)
    max_builds: int = Field(250_000, ge=1)
    max_queued_builds: int = Field(500_000, ge=1)
    max_queued_jobs: int = Field(500, ge=1)

    @field_validator("*", mode="before")
    @classmethod
    def _stripped(cls, value: object) -> object:
        """A value that was read from a file tends to bring its line ending."""
        return value.strip() if isinstance(value, str) else value

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.absolute()

    @field_validator("worker_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not re.fullmatch("[ -~]*", token.get_secret_value()):
            raise ValueError("it may hold only printable ASCII")
        return token

    @property
    def api_url(self) -> str:
        """Gives `url` for a worker, which by default looks for a `serve` on its own machine."""
        if not re.fullmatch(r"(https?://\S+)?", self.url):
            raise TroubleError(f"{PREFIX}URL must start with https:// or http://")
        return self.url or "http://127.0.0.1:8000"

    @property
    def broker(self) -> str:
        if self.broker_url is None:
            return f"sqla+sqlite:///{quote(bytes(self.home / 'queue.sqlite'))}"
        url = self.broker_url.get_secret_value()
        if url.startswith("sqla+sqlite:///"):
            return url
        if not re.fullmatch(_REDIS_URL, url):
            raise TroubleError(
                f"{PREFIX}BROKER_URL must be redis://:PASSWORD@HOST:PORT/0, or the same with "
                "rediss://. Percent-encode the password's punctuation, as %2F for /"
            )
        return _as_kombu_reads(url)


def _as_kombu_reads(url: str) -> str:
    """Moves `?db=3`, which other Redis clients take and prefer, into the URL's path."""
    address, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    if (number := options.pop("db", options.pop("virtual_host", ""))).isdecimal():
        address = f"{re.sub('/[0-9]*$', '', address)}/{number}"
    known = all(name in _BROKER_OPTIONS or name.startswith("ssl_") for name in options)
    if not known or (number and not number.isdecimal()):
        raise TroubleError(
            f"after `?`, {PREFIX}BROKER_URL takes only db=NUMBER, "
            f"{', '.join(_BROKER_OPTIONS)} and ssl_* options"
        )
    return f"{address}?{urlencode(options)}" if options else address


def load_settings() -> Settings:
    # pydantic-settings would do this, but loads asyncio, which is a twentieth of a small `check`.
    ours = ((name, value) for name, value in os.environ.items() if name.upper().startswith(PREFIX))
    try:
        return Settings.model_validate({n[len(PREFIX) :].lower(): v for n, v in ours if v})
    except ValidationError as error:
        # Pydantic's own text would show the value, which may be a secret.
        faults = (f"{PREFIX}{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise TroubleError("\n".join(faults)) from None

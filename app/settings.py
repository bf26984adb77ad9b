"""The service's settings, read from SHADERAUDIT_* variables."""

import re
from pathlib import Path
from urllib.parse import quote

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from workers.errors import TroubleError
from workers.settings import home

PREFIX = "SHADERAUDIT_"

# Where kombu cannot read a URL, its error quotes a piece of the password.
_REDIS_URL = r"rediss?://([^/?#;\[\]]*@)?([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/\d*)?(\?[^;@]*)?"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    public_url: str = Field("", pattern=r"^(https?://\S+)?$")
    """Where people reach the dashboard. `serve` falls back on the address it listens on."""
    url: str = Field("http://127.0.0.1:8000", pattern=r"^https?://\S+$")
    """Where a worker reaches the API."""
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

    @field_validator("worker_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not re.fullmatch("[ -~]*", token.get_secret_value()):
            raise ValueError("it may hold only printable ASCII")
        return token

    @property
    def home(self) -> Path:
        folder = home()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    @property
    def broker(self) -> str:
        if self.broker_url is None:
            return f"sqla+sqlite:///{quote(bytes(self.home / 'queue.sqlite'))}"
        url = self.broker_url.get_secret_value()
        if not (re.fullmatch(_REDIS_URL, url) or url.startswith("sqla+sqlite:///")):
            raise TroubleError(
                f"{PREFIX}BROKER_URL must be redis://:PASSWORD@HOST:PORT/0, or the same with "
                "rediss://. Percent-encode the password's punctuation, as %2F for /"
            )
        return url


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # Pydantic's own text would show the value, which may be a secret.
        faults = (f"{PREFIX}{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise TroubleError("\n".join(faults)) from None

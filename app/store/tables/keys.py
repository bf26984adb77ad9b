"""The keys with which the service signs attestations."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Base, now


class SigningKey(Base):
    """The key with the highest number signs. Earlier ones keep only their public half."""

    __tablename__ = "signing_keys"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    key_id: Mapped[str] = mapped_column(unique=True)
    public_pem: Mapped[str]
    private_pem: Mapped[str | None]
    """A secret: no page, log or response shows it."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]

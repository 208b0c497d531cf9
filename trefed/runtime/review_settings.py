"""The `[review]` table of site.toml: where checkers work, and how they hear that they must."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from trefed.options.settings import Settings


class ReviewSettings(Settings):
    """Paths are relative to site.toml. `url` is what checkers type, where that is not loopback."""

    checkers: Path = Path("checkers.toml")
    desk: Path | None = None
    notify: Annotated[list[str], Field(min_length=1)] | None = None
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] = 8400
    url: str | None = None
    certificate: Path | None = None
    certificate_key: Path | None = None

    @field_validator("url")
    @classmethod
    def _is_an_origin(cls, url: str) -> str:
        parts = urlsplit(url.lower())
        has_more = parts.path.strip("/") or parts.query or parts.fragment or parts.username
        if parts.scheme not in ("http", "https") or not parts.hostname or has_more:
            raise ValueError("it must be like https://review.example.org, with no path")
        usual = ":443" if parts.scheme == "https" else ":80"
        return f"{parts.scheme}://{parts.netloc.removesuffix(usual)}"

    @model_validator(mode="after")
    def _keeps_passwords_private(self) -> Self:
        if (self.certificate is None) != (self.certificate_key is None):
            raise ValueError("give both `certificate` and `certificate_key`")
        if not ip_address(self.host).is_loopback and not (self.certificate and self.url):
            raise ValueError(
                "a console that listens beyond loopback needs a `certificate`, its "
                "`certificate_key` and the `url` at which checkers reach it"
            )
        return self

"""The `storage` section: how to reach stores that the environment does not describe."""

from typing import Self

from pydantic import Field, model_validator

from sharing_server.config.document import Section, problem
from sharing_server.config.values import LocationText, Secret, WebUrl

S3_OPTIONS = ("access_key_id", "secret_access_key", "session_token", "profile", "region")


class StorageSettings(Section):
    prefix: LocationText
    endpoint: WebUrl | None = None
    public_endpoint: WebUrl | None = None
    proxy: bool = False
    options: dict[str, Secret] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in self.options:
            if key not in S3_OPTIONS:
                known = ", ".join(S3_OPTIONS)
                raise problem(f'unknown option "{key}"; known: {known}', "options", key)
        if ("access_key_id" in self.options) != ("secret_access_key" in self.options):
            raise problem("give both access_key_id and secret_access_key, or neither", "options")
        return self

    def option(self, key: str) -> str | None:
        return self.options[key].get_secret_value() if key in self.options else None

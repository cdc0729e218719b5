from functools import partial

import pytest
import yaml

from tests.delta.index.miniature import (
    checkpointed,
    in_miniature,
)
from tests.support.servers import config_of


@pytest.fixture
def log(tmp_path):
    return checkpointed(tmp_path / "t")


@pytest.fixture
def serve(start, tmp_path):
    def serve(log, *prepare, options=(), **settings):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of({"t": log}, **settings)))
        return start(
            "serve", "-c", "config.yaml", *options, prepare=partial(in_miniature, *prepare)
        )

    return serve


@pytest.fixture
def index(tmp_path):
    return tmp_path / ".sharing-server/index"

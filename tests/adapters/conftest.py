import importlib
import os

import pytest


@pytest.fixture
def library():
    """Import one of the five libraries. Where they are required, a missing one is a failure and not a skip."""
    return importlib.import_module if os.environ.get("LINUCB_CHECK_REQUIRE_EXTRAS") == "1" else pytest.importorskip

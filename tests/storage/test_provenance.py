import importlib.metadata

import jaxrl
from jaxrl.storage.provenance import provenance


def test_jaxrls_version_is_the_codes_and_not_that_of_a_stale_install(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "0.0.1")
    versions = provenance("cpu")["versions"]
    assert (versions["jaxrl"], versions["jax"]) == (jaxrl.__version__, "0.0.1")

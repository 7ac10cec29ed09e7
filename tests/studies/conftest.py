import pytest


@pytest.fixture(scope="session")
def assert_undisturbed(tmp_path_factory):
    """Compares a study's points with separate runs of their configs."""
    # pytest may import this file before tests/conftest.py has set JAX's options.
    from tests.studies.test_running import LONG, TAUS, point
    from tests.support import assert_same_outcome, train

    separate = tmp_path_factory.mktemp("separate")
    for tau in TAUS:
        train(separate / str(tau), tau=tau, **LONG)

    def check(study):
        for tau in TAUS:
            assert_same_outcome(point(study, tau), separate / str(tau))

    return check

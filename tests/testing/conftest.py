import pytest

from scenes import CONFIG

TESTS = CONFIG.replace('"command"\ncommand = "python3 -S bench.py"', '"tests"\npath = "tests"')


@pytest.fixture
def tested(project):
    """A project whose suite `ops` is its pytest suite. The plugins here are slow to import."""
    project.configure('[build.env]\nPYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"\n', base=TESTS)
    return project

import pytest

from nightbench.tasks.execution.edited_tests import Edits
from nightbench.tasks.execution.mirror import Mirror

FILE = """
import pytest
SIZES = [1]
def test_a(): pass
class TestB:
    def test_c(self): pass
    def test_d(self): pass
"""
NAMES = ["t.py::test_a[1]", "t.py::TestB::test_c", "t.py::TestB::test_d", "Add.Commutes"]


@pytest.mark.parametrize(
    ("file", "old", "new", "edited"),
    [
        ("t.py", "def test_a", "@pytest.mark.skip\ndef test_a", [0]),
        ("t.py", "    def test_d(self): pass\n", "", [2]),
        ("t.py", "class", "@pytest.mark.xfail\nclass", [1, 2]),
        ("t.py", "[1]", "[2]", [0, 1, 2]),
        ("t.py", "import pytest", "import pytest  # a comment", []),
        ("t.py", "pytest", "(", [0, 1, 2]),
        ("t.cc", "  add();", "  GTEST_SKIP();", [3]),
        ("t.cc", "  other();", "  abort();", []),
    ],
)
def test_an_edit_explains_only_the_tests_that_it_can_reach(project, file, old, new, edited):
    blocks = "TEST(Add, Commutes) {\n  add();\n}\n\nTEST(Add, Other) {\n  other();\n}\n"
    files = {"t.py": FILE, "t.cc": blocks}
    good = project.repository.commit(files)
    editor = project.repository.commit({file: files[file].replace(old, new)})
    bad = project.commit()
    (mirror := Mirror.of(project.config, project.home)).update()
    edits = Edits(mirror, good, bad)
    found = {n: commit.sha for n, name in enumerate(NAMES) if (commit := edits.editor(name))}
    assert found == dict.fromkeys(edited, editor)

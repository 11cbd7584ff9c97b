"""Each commit is measured with the packages that it requires."""

import pytest

from nightbench.records import NightbenchError
from scenes import BASE_IMAGE, body, free_port, reproduce, require_base_image
from wheels import index_of


def needs(*requirements, more=""):
    return {"pyproject.toml": f"[project]\nname = 'lib'\ndependencies = {[*requirements]}\n{more}"}


def lock(registry, **versions):
    tables = (
        f"[[package]]\nname = '{name}'\nversion = '{version}'\nsource.registry = '{registry}'\n"
        for name, version in versions.items()
    )
    return {"uv.lock": "".join(tables)}


@pytest.fixture
def seen(project, environment):
    """nightbench has seen pkg0 and pkg1 installed at 1.0, and each has later versions."""
    environment.install("1.0", ["pkg0", "pkg1"])
    for name in ("pkg0", "pkg1", "pkg2"):
        for version in ("2.0", "3.0"):
            environment.wheel(name, version, cost=10 if name == "pkg0" else 1)
    project.repository.commit(needs("pkg0<2", "pkg1"))
    assert environment.added() == {}
    return environment


@pytest.mark.slow
def test_a_commit_that_moves_to_a_slower_dependency_is_blamed_with_it(project, seen):
    project.cli("run", "--no-report")
    project.repository.commit()
    guilty = project.repository.commit(needs("pkg0>=2", "pkg1>=2"))
    project.repository.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    [email] = project.emails()
    assert email["Subject"] == f"[lib] op slower (10.0x), caused by {guilty[:10]} (pkg0 1.0 to 2.0)"
    assert "change these packages: pkg0 1.0 to 3.0, pkg1 1.0 to 3.0." in body(email)
    query = "SELECT version FROM packages WHERE name = 'pkg0' ORDER BY measured_at"
    assert project.sql(query) == [("1.0",), ("3.0",)]
    assert seen.listing() == ["pkg0-1.0.dist-info", "pkg1-1.0.dist-info"]
    assert reproduce(project).exit_code == 1
    project.cli("run", "--no-report")
    assert len(project.emails()) == 1


@pytest.mark.slow
def test_a_package_that_moves_with_a_slow_commit_is_not_blamed_for_it(project, seen):
    project.cli("run", "--no-report")
    slower = (project.repository.path / "bench.py").read_text().replace('= 10, "ok"', '= 20, "ok"')
    guilty = project.repository.commit(needs("pkg0<2", "pkg1>=2") | {"bench.py": slower})
    project.cli("run", "--no-report")
    [email] = project.emails()
    assert email["Subject"].endswith(f"caused by {guilty[:10]}")
    assert "Their earlier versions make no difference." in body(email)


@pytest.mark.parametrize(
    ("entries", "files", "expected"),
    [
        (None, needs("pkg0==2.0", "pkg2<3", "pkg3; python_version < '3'"), "pkg0 2.0 pkg2 2.0"),
        (None, needs("pkg0<2", more="optional-dependencies.gpu = ['pkg1>1']"), ""),
        (
            ["pyproject.toml[all]"],
            needs(more="optional-dependencies = {all = ['lib[gpu]'], gpu = ['pkg1>1']}"),
            "pkg1 3.0",
        ),
        (None, needs("pkg0<2", more="[tool.uv]\noverride-dependencies = ['pkg0==2']"), "pkg0 2.0"),
        (
            None,
            {
                "pyproject.toml": "tool.setuptools.dynamic.dependencies.file = 'a.in'",
                "a.in": "pkg2",
            },
            "pkg2 3.0",
        ),
        (
            ["needs/gpu.txt"],
            {
                "needs/gpu.txt": "\ufeff-r base.txt  # shared\r\n-e .\r\n-c../limits\r\nPKG2\r\n",
                "needs/base.txt": "-r gpu.txt\npkg0==2.0 \\\n  --hash=sha256:00\n",
                "limits": "pkg2<3\npkg3==1",
            },
            "pkg0 2.0 pkg2 2.0",
        ),
        ([], needs("pkg0>=2"), ""),
    ],
)
@pytest.mark.slow_variants
def test_what_a_commit_asks_for_is_installed_beside(project, seen, entries, files, expected):
    seen.configure("" if entries is None else f"[build]\nrequirements = {entries}")
    project.repository.commit(files)
    assert " ".join(" ".join(each) for each in sorted(seen.added().items())) == expected


def test_a_lock_file_gives_the_versions_and_their_source(project, seen):
    seen.stand_in_for_pypi(project.path / "empty")
    seen.wheel("pkg3", "1.0", requires=["pkg2"])
    versions = {"pkg0": "1.0", "pkg1": "2.0", "pkg2": "2.0", "pkg3": "1.0", "pkg4": "1.0"}
    project.repository.commit(needs("pkg0<2", "pkg3") | lock(index_of(seen.wheels), **versions))
    assert seen.added() == {"pkg1": "2.0", "pkg2": "2.0", "pkg3": "1.0"}


def test_what_the_user_has_chosen_not_to_meet_stays_at_every_commit(project, environment):
    environment.install("1.0", ["pkg0", "pkg1"], pkg1={"requires": ["pkg3"]})
    for name in ("pkg0", "pkg2", "pkg3"):
        environment.wheel(name, "2.0")
    environment.wheel("pkg4", "1.0", requires=["pkg0>=2", "pkg1"])
    first = project.repository.commit(needs("pkg0==2.0", "pkg2"))
    assert environment.added() == {}
    project.repository.commit(needs("pkg0==3.0", "pkg2", "pkg4"))
    assert (environment.added(), environment.added(main=first)) == ({"pkg4": "1.0"}, {})


@pytest.mark.slow
def test_a_version_that_the_user_installs_later_is_a_choice_too(project, seen):
    seen.install("2.0", ["pkg0"])
    assert seen.added() == {}
    old = project.repository.commit(needs("pkg1<2"))
    project.repository.commit(needs("pkg1>=3"))
    assert seen.added() == {"pkg1": "3.0"}
    seen.install("2.0", ["pkg1"])  # which is only on the way there
    assert (seen.added(), seen.added(main=old)) == ({"pkg1": "3.0"}, {"pkg1": "1.0"})


@pytest.mark.parametrize("requirement", ["pkg0>=9", "pkg0 @ git+https://example.com/pkg0@v2"])
@pytest.mark.slow_variants
def test_the_wrong_version_is_never_measured_in_silence(project, seen, requirement):
    project.repository.commit(needs(requirement))
    assert seen.build().failure.startswith("build: the commit's requirements cannot be met")
    seen.configure("[build]\ninstalled = 'pkg0'")
    assert seen.added() == {}


def test_a_new_name_is_not_taken_from_an_index_that_nobody_named(project, seen):
    seen.stand_in_for_pypi(seen.wheels)
    project.repository.commit(needs("pkg0>=2", "pkg2"))
    assert seen.added() == {"pkg0": "3.0"}
    assert "pkg2 is not fetched" in seen.build().note


@pytest.mark.slow
def test_only_the_tracked_branch_may_name_a_source(project, seen):
    seen.stand_in_for_pypi(project.path / "empty")
    index = f"[[tool.uv.index]]\nurl = '{index_of(seen.wheels)}'"
    project.repository.git("checkout", "--quiet", "-b", "side")
    side = project.repository.commit(needs("pkg2", more=index))
    assert seen.added(main=side) == {}
    project.repository.git("branch", "--force", "main", "side")
    assert seen.added() == {"pkg2": "3.0"}


def test_a_file_that_cannot_be_read_is_named(project, seen):
    project.repository.commit({"pyproject.toml": "[project"})
    assert "pyproject.toml is not valid at" in seen.build().failure
    project.repository.commit(needs() | {"needs.txt": "pkg0=2.0"})
    seen.configure("[build]\nrequirements = 'needs.txt'")
    assert "'pkg0=2.0' is no requirement" in seen.build().failure
    seen.configure("[build]\nrequirements = 'requirments.txt'")
    with pytest.raises(NightbenchError, match=r"has no requirments\.txt"):
        seen.build()
    seen.configure("[build]\nrequirements = 'pyproject.toml[gup]'")
    with pytest.raises(NightbenchError, match=r"has no 'gup' in pyproject\.toml"):
        seen.build()


@pytest.mark.docker
def test_a_container_gets_a_commits_and_an_environments_packages(project, environment):
    require_base_image()
    for version, cost in (("1.0", 1), ("2.0", 10)):
        environment.wheel("pkg0", version, cost)
    environment.wheel("pkg1", "1.0", cost=3)
    image = f"base_image = '{BASE_IMAGE}'\napt = []\ncuda = ''\npip = []\nbuild_network = 'host'"
    environment.configure(f"kind = 'container'\n{image}\n[environments.more]\npip = 'pkg1'")
    for files in (None, needs("pkg0<2")):
        project.repository.commit(files)
        assert project.cli("run", "--no-report").exit_code == 0
    guilty = project.repository.commit(needs("pkg0>=2"))
    project.cli("run", "--no-report")
    assert project.emails()[0]["Subject"].endswith(f"{guilty[:10]} (pkg0 1.0 to 2.0)")
    latest = dict(project.sql("SELECT env, round(median_us) FROM latest"))
    assert latest == {"default": 100, "more": 300}


@pytest.mark.slow
def test_an_index_for_some_packages_is_not_asked_for_others(project, seen, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    seen.stand_in_for_pypi(seen.wheels)
    index = (
        f"[[tool.uv.index]]\nname = 'own'\nurl = 'http://me:s3cr3t@127.0.0.1:{free_port()}/t0k3n'"
    )
    project.repository.commit(needs("pkg0>=2", more=f"{index}\nexplicit = true"))
    assert seen.added() == {"pkg0": "3.0"}
    source = "[tool.uv.sources]\npkg0.index = 'own'"
    project.repository.commit(needs("pkg0>=2", more=f"{index}\nexplicit = true\n{source}"))
    failure = seen.build().failure
    assert [each in failure for each in ("127.0.0.1", "s3cr3t", "t0k3n")] == [True, False, False]


@pytest.mark.slow
def test_a_bump_that_its_author_has_installed_is_still_measured(project, seen):
    project.repository.git("checkout", "--quiet", "-b", "bump")
    project.repository.commit(needs("pkg0==2.0"))
    seen.install("2.0", ["pkg0"], pkg0={"cost": 10})
    done = project.cli("compare", "main", "bump")
    assert (done.exit_code, "These packages differ: pkg0 1.0 to 2.0" in done.stdout) == (1, True)
    project.repository.git("branch", "--force", "main", "bump")
    assert seen.added() == {}
    project.repository.git("branch", "--force", "main", project.repository.commit(needs("pkg0>2")))
    assert seen.added() == {"pkg0": "3.0"}


@pytest.mark.slow
def test_a_verdict_says_which_requirements_it_left_unmet(project, environment):
    environment.install("1.0", ["pkg0"])
    for version in ("2.0", "3.0"):
        project.repository.commit(needs(f"pkg0=={version}"))
    assert "left unmet: pkg0==3.0 (1.0 is installed)." in project.cli("run", "--no-report").stdout
    assert (
        "A change of requirements was not measured"
        in project.cli("compare", "main~1", "main").stdout
    )


@pytest.mark.slow
def test_a_choice_outlasts_a_broken_file_and_covers_a_file_that_is_named_later(
    project, environment
):
    environment.install("1.0", ["pkg0", "pkg1"])
    for name in ("pkg0", "pkg1"):
        environment.wheel(name, "2.0")
    first = project.repository.commit(needs("pkg0==2.0") | {"more.txt": "pkg1==2.0"})
    assert environment.added() == {}
    project.repository.commit({"pyproject.toml": "[project"})
    assert environment.added(main=first) == {}
    project.repository.commit(needs("pkg0==2.0"))
    environment.configure("[build]\nrequirements = ['pyproject.toml', 'more.txt']")
    assert environment.added() == {}

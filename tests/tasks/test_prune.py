import os


def test_old_builds_and_logs_go_and_what_was_measured_stays(project):
    project.nights(2)
    root = project.home.root
    (old_log := root / "airflow/logs/dag_id=a/run_id=old").mkdir(parents=True)
    for path in root.rglob("*"):
        os.utime(path, (0, 0))
    (new_log := old_log.with_name("run_id=new")).mkdir()
    kept = {path for name in ("runs", "nights", "state") for path in (root / name).rglob("*")}
    builds = set(project.home.cache.glob("builds/*"))

    assert project.cli("run").exit_code == 0
    [in_use] = project.home.cache.glob("builds/*")
    assert len(builds) == 2
    assert in_use in builds
    assert (old_log.exists(), new_log.exists()) == (False, True)
    assert all(path.exists() for path in kept)
    assert project.cli("run", "--ref", "main~1").exit_code == 0
    assert project.sql("SELECT count(*) FROM results") == [(8,)]

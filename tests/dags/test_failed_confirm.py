"""A night in Airflow whose reruns cannot start."""

import pytest

from scenes import CONFIG, body


@pytest.mark.slow
def test_a_failed_confirm_task_is_emailed_and_the_next_night_names_the_culprit(
    project, airflow, monkeypatch
):
    locks, spoil = project.path / "locks", project.path / "spoil.sh"
    monkeypatch.setenv("NIGHTBENCH_LOCKS", str(locks))
    command = f"python3 -S bench.py; sh '{spoil}'"
    project.configure("[schedule]\nretries = 0", CONFIG.replace("python3 -S bench.py", command))
    spoil.touch()
    project.nights(1)
    guilty = project.commit(mul=60)
    # Once the suite has been measured, no task can take the GPU's lock.
    spoil.write_text(f"mv '{locks}' '{locks}.old'; touch '{locks}'")
    assert not airflow.run_dag("nightbench_lib")
    assert airflow.states()["local.confirm"] == "failed"
    [message] = project.emails()
    assert "local.confirm" in body(message)
    spoil.write_text("")
    locks.unlink()
    project.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    _, message = project.emails()
    assert message["Subject"] == f"[lib] mul slower (3.0x), caused by {guilty[:10]}"

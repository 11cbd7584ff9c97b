import pytest

from nightbench.config import load_config
from nightbench.records import NightbenchError
from scenes import CONFIG


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONFIG + "[bild]\n", "unknown key 'bild' (did you mean 'build'?)"),
        (CONFIG + "devise = 'cpu'\n", "workers.local: unknown key 'devise' (did you mean 'device'"),
        (CONFIG + "[alerts]\npassword = 'hunter2'\n", "unknown key 'password' (known: to,"),
        (CONFIG + "[alerts]\nsmtp_host = 'mail'\n", "'to' names nobody"),
        (CONFIG + "[alerts]\nto = 'nobody'\n", "alerts.to.0: is not well formed"),
        (CONFIG + "[build]\ntimeout_s = 0\n", "build.timeout_s: Input should be greater than 0"),
        (CONFIG + "[suites.x]\nkind = 'python'\n", "suites.x: a python suite needs 'path'"),
        (CONFIG + "[suites.x]\nkind = 'nn'\npath = 'a'\n", "'path' does not apply to a nn suite"),
        (CONFIG + "[suites.x]\nkind = 'nn'\nworkers = 'b'\n", "no worker, model or host 'b'"),
        (CONFIG + "[suites.'../x']\nkind = 'nn'\n", "letters, digits, - and _"),
        (CONFIG + "[schedule]\ntimezone = 'Mars'\n", "unknown time zone 'Mars'"),
        (CONFIG + "[schedule]\ncron = 'nightly'\n", "schedule.cron: give five fields"),
        (CONFIG + "[build\n", "is not valid TOML"),
        ("", "project: Field required"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(NightbenchError) as raised:
        load_config(tmp_path / "c.toml")
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_file_as_notepad_saves_it_reads_like_a_clean_one(tmp_path):
    (tmp_path / "clean.toml").write_text(CONFIG)
    typed = CONFIG.replace("device = ", "Device = ").replace('"cpu"', '"CPU"')
    (tmp_path / "saved.toml").write_text(typed, encoding="utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "saved.toml") == load_config(tmp_path / "clean.toml")


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG, encoding="utf-16")
    with pytest.raises(NightbenchError, match="is not UTF-8"):
        load_config(tmp_path / "c.toml")


@pytest.mark.parametrize(
    "url", ["git@github.com:org/lib.git", "https://user:${TOKEN}@github.com/org/lib"]
)
def test_commit_links_follow_from_the_url_without_its_login(project, url):
    project.configure(base=CONFIG.replace('url = "lib"', f'url = "{url}"'))
    assert project.config.commit_link("abc") == "https://github.com/org/lib/commit/abc"

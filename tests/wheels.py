"""Real wheels, indexes of them, and a Python of a test's own in which they are installed."""

import subprocess
import sys
import zipfile

from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.pin import temporary_night
from scenes import CONFIG

NAMES = [f"pkg{n}" for n in range(12)]
BENCH = """
import importlib, json, os
time, status = 10, "ok"
for name in [*NAMES, "extra"]:
    try:
        module = importlib.import_module(name)
    except ImportError:
        continue
    time, status = time * module.COST, module.STATUS or status
status, _, reason = status.partition(" ")
row = {"case": "op", "status": status, "reason": reason,}
row["samples_us"] = [time * 0.999, time, time * 1.001]
open(os.environ["NIGHTBENCH_RESULTS"], "w").write(json.dumps(row))
""".replace("NAMES", str(NAMES))


def index_of(folder):
    """The URL of a folder in which `Environment.wheel` has put wheels."""
    return folder.as_uri()


class Environment:
    def __init__(self, project, patch):
        self.project, self.patch, self.wheels = project, patch, project.path / "wheels"
        self.count = 0
        self.wheels.mkdir()
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", project.path / "env"], check=True
        )
        self.python = project.path / "env/bin/python"
        self.configure()
        project.repository.commit({"bench.py": BENCH})

    def configure(self, more="", sources='package_sources = "wheels"'):
        runtime = f'[runtime]\npython = "{self.python}"\n{sources}\n'
        self.project.configure(runtime + more, base=CONFIG.replace(" -S ", " "))

    def stand_in_for_pypi(self, folder):
        """And the config names no source."""
        folder.mkdir(exist_ok=True)
        self.patch.setenv("UV_DEFAULT_INDEX", index_of(folder))
        self.configure(sources="")

    def wheel(
        self,
        name,
        version,
        cost=1,
        status="",
        requires=(),
        module="",
        code="",
        folder=None,
        more=None,
    ):
        """The folder serves both as one of wheels and as an index."""
        info = f"{name}-{version}.dist-info"
        headers = [
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        ]
        # Python would reuse the bytecode of a file of the same size, written in the same second.
        self.count += 1
        padding = "\n" * 100 * self.count + code
        files = {
            f"{module or name}.py": f"COST, STATUS = {cost}, {status!r}{padding}",
            f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        }
        files |= more or {}
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        path = (folder or self.wheels) / f"{name}-{version}-py3-none-any.whl"
        (page := path.with_name(name.replace("_", "-")) / "index.html").parent.mkdir(
            exist_ok=True, parents=True
        )
        with page.open("a") as links:
            links.write(f'<a href="../{path.name}">{path.name}</a>')
        with zipfile.ZipFile(path, "w") as archive:
            for file, text in files.items():
                archive.writestr(file, text)
        return path

    def install(self, version, names=NAMES, **special):
        for name in names:
            self.wheel(name, version, **special.get(name, {}))
        wanted = (f"{name}=={version}" for name in names)
        self.pip("install", "--no-index", "--no-deps", f"--find-links={self.wheels}", *wanted)

    def night_with(self, version, names=NAMES, **special):
        self.install(version, names, **special)
        return self.project.cli("run", "--no-report")

    def build(self, suite="ops", **pins):
        config, home = self.project.config, self.project.home
        with temporary_night(config, home) as night:
            return SuiteRunner(config, home, night, "local").build(suite, night.pins | pins)

    def added(self, suite="ops", **pins):
        """The versions that the commit gets beside the environment."""
        built = self.build(suite, **pins)
        assert built.failure == ""
        infos = (each.stem for layer in built.layers[::-1] for each in layer.glob("*.dist-info"))
        return dict(info.split("-") for info in infos)

    def pip(self, *arguments):
        command = [sys.executable, "-m", "uv", "pip", *arguments, f"--python={self.python}"]
        subprocess.run([*command, "--quiet"], check=True)

    def listing(self):
        return sorted(
            path.name for path in self.python.parents[1].glob("lib/*/site-packages/*-info")
        )

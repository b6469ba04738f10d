"""A wheel, a git URL, the example pack and a new pack, each installed by pip and used from another folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIND = "import sys, importlib.util as u; [print(u.find_spec(n).origin) for n in sys.argv[1:]]"


def call(*arguments, **options):
    done = subprocess.run(
        [*map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A virtual environment that borrows the dependencies, but not onnxhone, from this one."""

    def __init__(self, folder):
        venv.create(folder)
        self.folder, self.bin = folder, folder / ("Scripts" if os.name == "nt" else "bin")
        site = self.run("python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
        self.site = Path(site.strip())
        Path(self.site, "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(self, program, *arguments, cwd=None):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return call(self.bin / program, *arguments, cwd=cwd or self.folder, env=env)

    def install(self, target):
        flags = "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--quiet"
        self.run("python", "-m", "pip", "install", *flags, target)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / "dist", ROOT)
    environment = Environment(folder / "venv")
    environment.install(*(folder / "dist").glob("*.whl"))
    return environment


def assert_runs_the_main_job(environment, model):
    site = environment.site
    found = environment.run("python", "-c", FIND, "onnxhone", "onnxhone_backends")
    assert [Path(line).parent.parent for line in found.splitlines()] == [site, site]
    for source in ROOT / "core", ROOT / "plugins":
        files = [path.relative_to(source) for path in source.glob("onnxhone*/**/*.*")]
        lost = [file for file in files if file.suffix != ".pyc" and not (site / file).exists()]
        assert files
        assert not lost
    flags = "--backend", "onnxruntime", "--verify", "--report", "report.html"
    out = environment.run("onnxhone", model, "out.onnx", *flags)
    assert "Attention" in out
    assert "the models agree" in out


@pytest.mark.xdist_group("release")
def test_the_wheel_built_from_the_sdist_runs_the_main_job(environment, transformer):
    assert_runs_the_main_job(environment, transformer)


def test_a_git_url_runs_the_main_job(tmp_path, transformer):
    """The repository is made here, since the tests may run on changed or unpacked sources."""
    repository = tmp_path / "repository"
    for folder in "core", "plugins":
        shutil.copytree(ROOT / folder, repository / folder, ignore=lambda *_: ["__pycache__"])
    for file in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / file, repository)
    git = "git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"
    call(*git, "init")
    call(*git, "add", ".")
    call(*git, "commit", "--no-gpg-sign", "--message", "Sources")
    environment = Environment(tmp_path / "venv")
    environment.install(f"git+{repository.as_uri()}")
    assert_runs_the_main_job(environment, transformer)


@pytest.mark.xdist_group("release")
def test_the_example_pack_installs_and_runs(environment, transformer):
    environment.install(ROOT / "plugins" / "example-pack")
    assert "example: drop_stack_traces 1" in environment.run("onnxhone", transformer, "out.onnx")
    assert "4 passed" in environment.run(
        "python", "-m", "pytest", "-p", "no:cacheprovider", cwd=ROOT / "plugins" / "example-pack"
    )


@pytest.mark.xdist_group("release")
def test_a_new_pack_installs_and_passes_its_tests(environment):
    environment.run("onnxhone", "new-pack", "My-pack")
    environment.install(environment.folder / "My-pack")
    assert "3 passed" in environment.run(
        "python", "-m", "pytest", cwd=environment.folder / "My-pack"
    )
    assert "My-pack" in environment.run("onnxhone", "patterns")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("two words", "use letters"), ("json", "already uses"), ("full", "not empty")],
)
def test_a_new_pack_needs_a_usable_name_and_an_empty_folder(command, tmp_path, name, cause):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "README.md").write_text("mine")
    status, _, err = command("new-pack", tmp_path / name)
    assert (status, cause in err, (tmp_path / "full" / "README.md").read_text()) == (
        2,
        True,
        "mine",
    )

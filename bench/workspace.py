"""A home folder and projects of ordinary shapes, in which confinement is timed."""

from pathlib import Path

from servers import TOKEN, run

DOT_FOLDERS = """aws bun cache cargo claude codex config docker gnupg gradle ipython java kube local
    m2 mozilla npm nvm pki pyenv rustup ssh terraform.d vim vscode"""
DOT_FILES = "bash_history bash_logout bashrc netrc profile tmux.conf viminfo vimrc zshrc"
FOLDERS = "Desktop Documents Downloads Music Pictures Videos bin go notes"
TOOLS = "Code gcloud gh git google-chrome htop nvim pip systemd"

# Each runs in a project from `make_project`, and prints nothing.
WORKLOADS = {
    "A build of 40 C files": "make -s -B -j2",
    "A test suite that starts 200 processes": "python3 -m unittest -q 2>/dev/null",
    "Writing, reading and removing 5,000 files in ~/.cache": "python3 fill_cache.py",
}

MAKEFILE = """program: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(CC) -shared -o $@ $^
CFLAGS = -O2 -fPIC
"""

C_FILE = """#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int count_{0}(const char *text) {{ return printf("%zu", strlen(text)) + atoi(text); }}
"""

TESTS = """import pathlib, subprocess, tempfile, unittest
class Tests(unittest.TestCase):
    def test_tools(self):
        for number in range(200):
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "input").write_text(str(number))
                output = subprocess.check_output(["sort", "input"], cwd=folder)
                self.assertEqual(int(output), number)
"""

FILL_CACHE = """import pathlib, shutil
folder = pathlib.Path.home() / ".cache/bench"
folder.mkdir()
for number in range(5000):
    (folder / str(number)).write_bytes(bytes(2000))
assert sum(len(file.read_bytes()) for file in folder.iterdir()) == 10**7
shutil.rmtree(folder)
"""


def make_home(home: Path) -> Path:
    """Creates a home with the folders and settings of a developer's usual tools."""
    folders = [f".{name}" for name in DOT_FOLDERS.split()]
    folders += [f".config/{name}" for name in TOOLS.split()]
    for name in folders + FOLDERS.split():
        (home / name).mkdir(parents=True)
        for number in range(10):
            (home / name / f"file-{number}").write_text("text\n")
    for name in DOT_FILES.split():
        (home / f".{name}").write_text("# settings\n")
    (home / ".gitconfig").write_text("[user]\n\tname = Bench\n")
    (home / ".npmrc").write_text(f"//packages.test/:_authToken={TOKEN}\n")
    return home


def make_project(project: Path, file_count: int) -> Path:
    """Creates a git repository with sources to build and test, and `file_count` other files."""
    run("git", "init", "--quiet", project)
    for number in range(file_count):
        folder = project / "node_modules" / f"package-{number // 100}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.js").touch()
    for number in range(40):
        (project / f"part-{number}.c").write_text(C_FILE.format(number))
    lines = (f"\x1b[1;32m   Compiling\x1b[0m part-{number} v1.0.0\n" for number in range(20_000))
    (project / "coloured.log").write_text("".join(lines))
    (project / "Makefile").write_text(MAKEFILE)
    (project / "test_tools.py").write_text(TESTS)
    (project / "fill_cache.py").write_text(FILL_CACHE)
    return project

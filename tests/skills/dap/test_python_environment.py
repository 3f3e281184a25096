"""Which Python runs the program, and console scripts."""

import os
import sys

from support import make_environment, run, write_files

PROJECT = {
    "pyproject.toml": """
        [project]
        name = "shop"
        version = "0.1"
        scripts = { shop = "shop:main" }
        [build-system]
        requires = ["setuptools"]
    """,
    "src/shop/__init__.py": "import sys\ndef main():\n    share(int(sys.argv[1]))\ndef share(n):\n    return 10 / n",
    "shop/notes.txt": "a folder with the script's name",
    "use.py": "import shop\nshop.share(0)",
}


def test_a_uv_project_before_and_after_its_environment_is_made(python, tmp_path):
    write_files(python.folder, PROJECT)
    elsewhere = {"UV_PROJECT_ENVIRONMENT": str(tmp_path / "an environment")}
    uv = {"cwd": python.folder, "env": {**os.environ, **python.env, **elsewhere}, "timeout": 600}
    assert run(["uv", "lock"], **uv).code == 0
    assert python("launch", "--program", "use.py").is_refusal(3, "uv.lock", "lacks shop", "uv sync")
    assert run(["uv", "sync", "--python", sys.executable], **uv).code == 0
    stop = python("launch", "--program", "shop", "--", "0", env=python.env | elsewhere)
    assert stop.line("using:").startswith(f"using: {tmp_path}/an environment/bin/python")
    assert stop.line("* #1") == "* #1 share (src/shop/__init__.py:5)"
    assert python("terminate").code == 0
    assert python("launch", "--program", "shpo").is_refusal(2, "no console script")


def test_a_locked_project_whose_dependencies_are_on_path_runs_there(python):
    write_files(python.folder, {"uv.lock": "", "pyproject.toml": '[project]\nname = "a"\ndependencies = ["PyTest>=8"]'})
    assert python.launch("crash").line("* #1").startswith("* #1 crash")


def test_a_script_on_path_runs_under_its_own_python(python, tmp_path):
    own = make_environment(tmp_path / "tool")
    write_files(tmp_path / "bin", {"tool": f"#!{own}\nimport sys\nprint(sys.prefix)"})
    path = {"PATH": f"{python.env['PATH']}{os.pathsep}{tmp_path / 'bin'}"}
    assert python("launch", "--program", "tool", env=python.env | path).lines[-1] == f"  | {tmp_path / 'tool'}"

"""The import rules between the layers, and a start that loads nothing."""

import ast

import pytest
from support.tools import ROOT, run_python

import cuptiprof

BELOW_ENGINE = {"events", "analysis", "workloads", "binaries", "metrics", "cupti", "gpu"}
BELOW_API = {"experiments", "recording", "engine", *BELOW_ENGINE}
BELOW_CHECKS = {"api", "run", "export", "report", *BELOW_API}
MAY_IMPORT = {  # besides result/, names/ and the plain files, which are the ground
    "cli": {"checks", *BELOW_CHECKS},
    "adapters": set(),
    "checks": BELOW_CHECKS,
    "api": BELOW_API,
    "sampler": {"events", "metrics", "cupti", "gpu"},
    "run": {"experiments", "sampler", "recording", "engine", *BELOW_ENGINE},
    "export": {"report", "analysis"},
    "report": {"analysis"},
    "experiments": {"sampler", "recording", "engine", *BELOW_ENGINE},
    "recording": {"engine", *BELOW_ENGINE},
    "engine": BELOW_ENGINE,
    "events": {"analysis", "cupti"},
    "analysis": set(),
    "workloads": {"binaries", "gpu"},
    "binaries": {"gpu"},
    "metrics": {"cupti"},
    "cupti": set(),
    "gpu": set(),
    "ground": set(),
}
ONLY_IN = {"cuda": "gpu", "pynvml": "gpu", "cupti": "cupti", "matplotlib": "export"}
FACES = {"__init__.py", "__main__.py"}
SOURCES = [
    *(path for path in (ROOT / "cuptiprof").rglob("*.py") if path.name not in FACES),
    *(ROOT / "cli").glob("*.py"),
]


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_layers_import_only_downwards():
    broken = []
    for path in SOURCES:
        parts = path.relative_to(ROOT).with_suffix("").parts
        own = next((part for part in parts if part in MAY_IMPORT), "ground")
        tree = ast.parse(path.read_text())
        lazily = {"analysis", "report", "export"} if path.name == "display.py" else set()
        for nodes, allowed in ((ast.walk(tree), MAY_IMPORT[own] | lazily), (tree.body, MAY_IMPORT[own])):
            for top, *rest in imports(nodes):
                upward = top == "cuptiprof" and rest and rest[0] in MAY_IMPORT and rest[0] not in {own, *allowed}
                if upward or ONLY_IN.get(top, own) != own:
                    broken.append((str(path.relative_to(ROOT)), top, *rest))
    assert len(SOURCES) > 100
    assert broken == []


def test_adapters_use_public_names_only():
    trees = [ast.parse(path.read_text()) for path in SOURCES if path.parent.name == "adapters"]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imported = {rest[0] for top, *rest in imports(nodes) if top == "cuptiprof" and rest}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    reached = {node.attr for node in attributes if getattr(node.value, "id", None) == "cuptiprof"}
    assert "Profiler" in reached
    assert (imported | reached) - {"adapters", *cuptiprof.__all__} == set()


@pytest.mark.parametrize("adapter", ["triton", "kernel_tuner", "pytest_plugin"])
def test_an_adapter_imports_nothing_heavy(adapter):
    code = f"""
import sys, pytest
before = set(sys.modules)
import cuptiprof.adapters.{adapter}
print(*(name for name in set(sys.modules) - before if name.split(".")[0] not in sys.stdlib_module_names))
"""
    others = {name for name in run_python(code).split() if not name.startswith("cuptiprof.adapters")}
    assert others == {"cuptiprof", "cuptiprof.errors", "cuptiprof.version"}


@pytest.mark.parametrize(
    "arguments", [["--help"], ["range", "--help"], ["report", "contend.json"], ["compare", "before.json", "after.json"]]
)
def test_no_cuda_library_is_loaded(arguments, monkeypatch):
    monkeypatch.chdir(ROOT / "docs/examples")
    code = """
import re, sys
from cuptiprof.cli import main
assert main.run(sys.argv[1:]) == 0
libraries = re.findall("libcu[dp]|libnv", open("/proc/self/maps").read())
print(libraries, {"numpy", "cuda.bindings", "cupti"} & set(sys.modules))
"""
    assert run_python(code, *arguments).splitlines()[-1] == "[] set()"


def test_the_supervisor_imports_nothing_heavy():
    code = """
import sys, cuptiprof.run.supervisor
print({"numpy", "cuda.bindings", "cupti", "cuptiprof.binaries.programs"} & set(sys.modules))
"""
    assert run_python(code) == "set()\n"


def test_a_native_program_imports_no_c_module_while_cupti_is_being_loaded():
    code = """
import sys, cuptiprof.cupti.preload
cuptiprof.cupti.preload.import_extensions()
before = set(sys.modules)
import cuptiprof.run.start
print([name for name in set(sys.modules) - before if getattr(sys.modules[name], "__file__", "").endswith(".so")])
"""
    assert run_python(code) == "[]\n"


def test_every_class_says_its_job():
    nodes = ((path.name, node) for path in SOURCES for node in ast.walk(ast.parse(path.read_text())))
    classes = [(name, node) for name, node in nodes if isinstance(node, ast.ClassDef)]
    assert len(classes) > 100
    assert [(name, node.name) for name, node in classes if not ast.get_docstring(node)] == []


@pytest.mark.parametrize("text", ["os._exit(", r"\x7fELF", '"strerror"'])
def test_it_is_written_once(text):
    assert len([path for path in SOURCES if text in path.read_text()]) == 1


def test_leaving_at_once_keeps_what_was_printed_and_runs_no_handler():
    code = """
import atexit, ctypes
from cuptiprof.cli.main import leave_at_once
atexit.register(print, "handler")
ctypes.CDLL(None).printf(b"C ")
print("Python", end="")
leave_at_once(0)
"""
    assert run_python(code, env={"PYTHONUNBUFFERED": ""}) == "C Python"

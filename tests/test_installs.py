"""A wheel, an sdist and a git URL each give a whole copy that measures a native program, on the stand-in GPU."""

import subprocess
import sys

import pytest
from support.installs import FORMS, install_all
from support.tools import TESTS, tool

import cuptiprof

STAND_IN = f"import sys; sys.path[:] = {{}} + {sys.path}; from support.fake.process import *; FAKE.context = PRIMARY"
READ = "import cuptiprof, os; os.write(1, cuptiprof.__file__.encode()); FAKE.array(1024).read()"
pytestmark = pytest.mark.usefixtures("no_driver")


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    return install_all(tmp_path_factory.mktemp("installs"))


@pytest.mark.parametrize("form", FORMS)
def test_it_is_whole_and_counts_in_a_native_program(installs, form):
    install = installs[form].result()
    checked = install.run(sys.executable, TESTS / "installed.py")  # which also builds ./host
    assert checked.returncode == 0, checked.stderr

    steps = ["boot-with", STAND_IN.format([str(install.folder)]), "cuda", READ]
    done = install.run("cuptiprof", "run", "--metrics", "l2.read_sectors", "-o", "r.json", "./host", *steps)
    assert (done.returncode, done.stdout) == (0, str(install.folder / "cuptiprof/__init__.py")), done.stderr
    assert [each["l2.read_sectors"].median for each in cuptiprof.load(install.folder.with_name("r.json"))] == [32]


def test_the_nvcc_extra_compiles_cub(tmp_path):
    source = """
#include <cub/cub.cuh>
__global__ void total(int* data) {
  __shared__ cub::WarpReduce<int>::TempStorage room;
  data[threadIdx.x] = cub::WarpReduce<int>(room).Sum(data[threadIdx.x]);
}
"""
    (tmp_path / "total.cu").write_text(source)
    subprocess.run([tool("nvcc"), "-cubin", "-arch=sm_90", "total.cu"], cwd=tmp_path, check=True)
    assert b"_Z5totalPi" in (tmp_path / "total.cubin").read_bytes()

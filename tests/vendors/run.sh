#!/bin/bash
# Tests the plugins on the vendors' own software, in pinned environments under .tools/vendors.
# usage: run.sh [PART...], by default all. Needs x86-64 Linux, g++ 12 or later, and 5 GB of disk.
set -euo pipefail
cd "$(dirname "$0")/../.."
here=tests/vendors tools=$PWD/.tools/vendors python=${PYTHON:-python3}

# Builds the environment NAME with make_NAME, unless it is there from the same pins.
environment() {
  local home=$tools/$1 pins
  pins=$(cat $here/run.sh "$here/$1.txt" pyproject.toml examples/sycl/pyproject.toml | cksum)
  [[ -f $home/pins && $(<"$home/pins") == "$pins" ]] && return
  "$python" -m venv --clear "$home"
  install() { "$home/bin/pip" install --quiet "$@"; }
  "make_$1"
  # Everything but torch, which SYCL must do without.
  install -r <("$python" -c 'import tomllib
wanted = tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]
print(*(line for line in wanted if not line.startswith("torch")), sep="\n")')
  install --no-deps --editable .
  echo "$pins" >"$home/pins"
}

make_npu() {
  install torch==2.13.0
  "$tools/npu/bin/python" -W ignore -c 'import sys, torch; sys.exit(torch.version.cuda and
    "torch-npu needs a CPU build of torch: set PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu")'
  install -r $here/npu.txt
  # Apart, since the kernel `triton` can only be lowered here, and must not run with the suite.
  install --no-deps --target "$tools/npu/triton-ascend" triton-ascend==3.2.0 pybind11==3.1.0
}

make_sycl() {
  install -r $here/sycl.txt --editable examples/sycl
}

test_doubles() {
  make --silent setup
  .venv/bin/pytest $here/test_doubles.py
}

test_npu() {
  $here/cann/build.sh "$tools"/npu/lib/python3*/site-packages/torch_npu "$tools/npu/cann"
  "$tools/npu/bin/pytest" $here/test_npu.py
}

test_sycl() {
  OCL_ICD_FILENAMES=$tools/sycl/lib/libintelocl.so "$tools/sycl/bin/pytest" $here/test_sycl.py
}

test_runtime() {
  [[ $1 != ggml ]] || tests/vulkan/install.sh
  make --silent setup DEVICE="$1"
  export XCONFORM_GGML=${XCONFORM_GGML:-$PWD/.tools/ggml}
  .venv/bin/pytest "tests/runtimes/test_$1.py" "tests/runtimes/test_whole_runs.py::test_a_default_run_is_green[$1]"
}

parts=(doubles npu sycl onnxruntime ggml executorch mlx)
(($#)) || set -- "${parts[@]}"
for name; do
  [[ " ${parts[*]} " == *" $name "* ]] || { echo "usage: $0 ${parts[*]}, or some of them" >&2 && exit 4; }
done
for name; do
  case $name in
  doubles) test_doubles ;;
  npu | sycl) environment "$name"; "test_$name" ;;
  *) (test_runtime "$name") ;;
  esac
done

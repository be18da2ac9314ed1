#!/bin/bash
# Tests the plugins on the vendors' own software, in pinned environments under .tools/vendors.
# usage: run.sh [PART...], by default all. Needs x86-64 Linux, g++ 12 or later, and 5 GB of disk.
set -euo pipefail
cd "$(dirname "$0")/../.."
here=tests/vendors tools=$PWD/.tools/vendors python=${PYTHON:-python3}

# Builds the environment NAME with make_NAME, unless it is there from the same pins.
environment() {
  local home=$tools/$1 pins
  pins=$(cat <(declare -f "make_$1") "$here/$1.txt" pyproject.toml examples/sycl/pyproject.toml | cksum)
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

install_part() {
  case $1 in
  doubles) make --silent setup ;;
  npu)
    environment npu
    $here/cann/build.sh "$tools"/npu/lib/python3*/site-packages/torch_npu "$tools/npu/cann"
    ;;
  sycl) environment sycl ;;
  *)
    [[ $1 != ggml ]] || tests/vulkan/install.sh
    make --silent setup DEVICE="$1"
    ;;
  esac
}

test_part() {
  local options=(-q --durations=3 -p no:cacheprovider --basetemp="$tools/tmp-$1")
  case $1 in
  doubles) .venv/bin/pytest "${options[@]}" -n 2 --dist=worksteal $here/test_doubles.py ;;
  npu) "$tools/npu/bin/pytest" "${options[@]}" $here/test_npu.py ;;
  sycl)
    OCL_ICD_FILENAMES=$tools/sycl/lib/libintelocl.so \
      "$tools/sycl/bin/pytest" "${options[@]}" $here/test_sycl.py
    ;;
  *)
    XCONFORM_GGML=${XCONFORM_GGML:-$PWD/.tools/ggml} .venv/bin/pytest "${options[@]}" \
      "tests/runtimes/test_$1.py" tests/runtimes/test_default_runs.py -k "$1"
    ;;
  esac
}

parts=(doubles npu ggml sycl executorch mlx onnxruntime) # the longest first
(($#)) || set -- "${parts[@]}"
for name; do
  [[ " ${parts[*]} " == *" $name "* ]] || { echo "usage: $0 ${parts[*]}, or some of them" >&2 && exit 4; }
done
for name; do install_part "$name"; done

# Most parts keep one core busy, so two run at a time. Each prints when it ends.
mkdir -p "$tools"
unset PYTHONDONTWRITEBYTECODE
export -f test_part
export here tools
SECONDS=0 status=0
printf '%s\n' "$@" |
  xargs -P2 -I{} bash -c 'told=$(test_part {} 2>&1); status=$?; printf "== {}\n%s\n" "$told"; exit $((status > 0))' ||
  status=1
echo "$SECONDS s after the installs"
exit $status

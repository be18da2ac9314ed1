#!/usr/bin/env bash
# Builds ExecuTorch with its Vulkan delegate, which no wheel has, into the active environment.
# usage: executorch_vulkan.sh CHECKOUT. docs/runtimes.md says how to get one.
set -euo pipefail
fail() { echo "${0##*/}: $1" >&2 && exit 4; }

(($# == 1)) || fail "name a checkout of ExecuTorch"
[[ -f $1/backends/vulkan/CMakeLists.txt ]] || fail "$1 has no source of the Vulkan delegate"
[[ -f $1/backends/vulkan/third-party/volk/volk.h ]] ||
    fail "$1 lacks its submodules: git submodule update --init --recursive"
command -v glslc >/dev/null || fail "glslc is missing: install the Vulkan SDK or conda-forge's shaderc"

cd "$1"
python -m pip install --requirement requirements-dev.txt
# Not install_executorch.sh, which would replace the environment's torch.
CMAKE_ARGS="-DEXECUTORCH_BUILD_VULKAN=ON ${CMAKE_ARGS:-}" python -m pip install --no-build-isolation .

cd / # or Python would import the checkout
python -c 'from executorch.runtime import Runtime
exit(not Runtime.get().backend_registry.is_available("VulkanBackend"))' ||
    fail "the build has no VulkanBackend"
echo "now run: xconform run --device=executorch --kernel=vulkan,vulkan-constant"

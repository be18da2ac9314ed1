#!/usr/bin/env bash
# Installs what the Vulkan tests need, and does nothing if it is there:
#   from apt, the loader and Debian's lavapipe (no cooperative matrix);
#   from conda-forge, its lavapipe (cooperative matrix), glslang and the validation layer,
#   into $XCONFORM_TOOLS/vulkan. XCONFORM_TOOLS defaults to .tools in the checkout.
set -euo pipefail
prefix="${XCONFORM_TOOLS:-$(cd "$(dirname "$0")/../.." && pwd)/.tools}/vulkan"

if ! compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json' >/dev/null; then
    apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends libvulkan1 mesa-vulkan-drivers >/dev/null
fi

# glslang is pinned because the shipped SPIR-V is compared with its output, byte for byte.
packages=(glslang=16.6.0 'mesa-lavapipe>=26.2' vulkan-validation-layers)
if [ "$(cat "$prefix/installed" 2>/dev/null)" != "${packages[*]}" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is needed: https://mamba.readthedocs.io" >&2
        exit 1
    fi
    micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "${packages[@]}"
    echo "${packages[*]}" >"$prefix/installed"
fi

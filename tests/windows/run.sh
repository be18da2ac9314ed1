#!/usr/bin/env bash
# Tests the Windows builds of Python and torch under Wine, set up in $XCONFORM_TOOLS/windows.
# usage: run.sh [pytest's options]. Needs x86-64 Debian or Ubuntu, micromamba and 4 GB of disk.
set -euo pipefail
cd "$(dirname "$0")/../.."
home=${XCONFORM_TOOLS:-$PWD/.tools}/windows python=${PYTHON:-python3} torch=${TORCH:-torch==2.13.0}
packages=$home/python/Lib/site-packages

export WINEPREFIX=$home/wine WINEDEBUG=-all
# Microsoft's own C runtime, no offer to fetch .NET or a browser, and no dialog after a crash.
export WINEDLLOVERRIDES='ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,winedbg.exe=d'
export KMP_AFFINITY=disabled # Wine lacks the calls by which Intel's OpenMP binds its threads
unset PYTHONDONTWRITEBYTECODE # each worker would compile torch again

if ! command -v wine >/dev/null; then
    apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends wine wine64 >/dev/null
fi

install() {
    "$home/pip/bin/pip" install --quiet --no-compile --target "$packages" --upgrade \
        --platform win_amd64 --python-version 3.12 --only-binary=:all: "$@"
}

# pip reads markers as on Linux, so what each package needs on Windows is listed here.
requirements() {
    "$home/pip/bin/python" - "$packages" <<'PYTHON'
import sys, tomllib
from importlib.metadata import distributions
from packaging.requirements import Requirement

windows = {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt", "extra": ""}
wanted = tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]
wanted += next(distributions(name="torch", path=sys.argv[1:])).requires
for one in map(Requirement, [*wanted, "colorama"]):  # the last is pytest's
    if one.name != "torch" and (not one.marker or one.marker.evaluate(windows)):
        print(f"{one.name}{one.specifier}")
PYTHON
}

pins=$(cat tests/windows/run.sh pyproject.toml <(echo "$torch") | cksum)
if [ "$(cat "$home/pins" 2>/dev/null)" != "$pins" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is needed: https://mamba.readthedocs.io" >&2
        exit 1
    fi
    rm -rf "$home"
    "$python" -m venv "$home/pip"
    "$home/pip/bin/pip" install --quiet packaging
    micromamba create -y -q -p "$home/python" --platform win-64 --override-channels -c conda-forge \
        python=3.12
    rm "$home/python/DLLs/_wmi.pyd" # `platform` does without it, and with it fails under Wine
    install --no-deps "$torch"
    requirements >"$home/requirements.txt"
    install pip -r "$home/requirements.txt"
    winecfg -v win10
    echo "$pins" >"$home/pins"
fi

# Python cannot start on every kind of handle that Wine makes of a Unix file, and it can on a pipe.
windows() { true | wine "$home/python/python.exe" -m "$@" 2>&1 | cat; }

# Wine 8 lacks the CopyFile2 that building a wheel needs. A copy keeps build/ out of the checkout.
rm -rf "$home/source" && mkdir "$home/source"
cp -r conformance devices kernels reports pyproject.toml README.md "$home/source"
(
    cd "$home/source"
    "$home/pip/bin/pip" wheel --quiet --no-deps .
    windows pip install --quiet --no-index --no-deps --force-reinstall --no-warn-script-location ./*.whl
)

windows pytest --noconftest -p no:cacheprovider tests/windows/test_windows.py "$@"

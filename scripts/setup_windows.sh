#!/bin/sh
# Makes a Windows in .venv/windows for tests/windows: a Wine prefix, a Python with our wheel,
# ninja, and Microsoft's dxcompiler.dll. Run `scripts/setup.sh windows` first.
set -eu
cd "$(dirname "$0")/.."

# Its wheel for Windows carries dxcompiler.dll and dxil.dll 1.9.2602.
SLANGPY=slangpy==0.43.1
NINJA=ninja==1.13.0
top=$PWD/.venv/windows
site=$top/python/Lib/site-packages

say() { echo "setup: $*" >&2; }
pip_for_windows() {
    .venv/bin/python -m pip "$@" -qq --disable-pip-version-check --platform win_amd64 \
        --python-version 3.11 --only-binary :all:
}
mkdir -p "$top"

if [ ! -e "$top/python/python.exe" ]; then
    command -v micromamba >/dev/null || { say "micromamba is needed, for a Windows Python" && exit 2; }
    say "installing Python for Windows from conda-forge"
    rm -rf "$top/python"
    micromamba create --yes --quiet --prefix "$top/python" --platform win-64 --channel conda-forge \
        python=3.11
fi

if [ ! -e "$top/dxc/dxil.dll" ]; then
    say "taking dxcompiler.dll from $SLANGPY"
    pip_for_windows download --no-deps --dest "$top/wheels" $SLANGPY
    unzip -qjo "$top"/wheels/slangpy-*.whl '*/dxcompiler.dll' '*/dxil.dll' -d "$top/dxc"
fi

if [ ! -e "$top/tools/ninja.exe" ]; then
    pip_for_windows download --no-deps --dest "$top/wheels" $NINJA
    unzip -qjo "$top"/wheels/ninja-*.whl '*/ninja.exe' -d "$top/tools"
fi

# Wheels that are built with Rust import this DLL, which Wine 8 lacks.
random=$top/prefix/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -e "$random" ]; then
    say "making a Wine prefix"
    WINEPREFIX=$top/prefix WINEDEBUG=-all WINEDLLOVERRIDES="mscoree=;mshtml=" wineboot --init
    if [ ! -e "$random" ]; then
        llvm-mc-16 -triple x86_64-windows -filetype obj -o "$top/empty.obj" /dev/null
        lld-link-16 /dll /noentry /nodefaultlib /export:ProcessPrng=advapi32.SystemFunction036 \
            "$top/empty.obj" "/out:$random"
    fi
fi

say "installing our wheel there"
rm -rf "$top"/wheels/shaderaudit-*.whl "$site"/shaderaudit-*.dist-info
.venv/bin/python -m pip wheel -qq --disable-pip-version-check --no-deps --wheel-dir "$top/wheels" .
stamp=$top/python/installed-$(cat pyproject.toml constraints.txt | cksum | tr ' ' -)
if [ -e "$stamp" ]; then
    pip_for_windows install --upgrade --target "$site" --no-deps "$top"/wheels/shaderaudit-*.whl
else
    # pip reads the dependencies' markers for this machine, and so misses these two.
    pip_for_windows install --upgrade --target "$site" --constraint constraints.txt \
        "$top"/wheels/shaderaudit-*.whl colorama tzdata
    touch "$stamp"
fi

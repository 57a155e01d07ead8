#!/usr/bin/env bash
# foreign_python.sh windows|aarch64 [PACKAGE...]
#
# Makes .venv-windows/python or .venv-aarch64/python, which starts that platform's CPython under Wine or QEMU, with this
# checkout's forno, pytest and any further packages. It needs Debian's wine, wine64, qemu-user and libc6-arm64-cross, and
# micromamba to fetch the Python from conda-forge. If one is missing, it says so and ends with status 3.
set -euo pipefail
cd "$(dirname "$0")/.."
platform=$1 home=$PWD/.venv-$1
shift

skip() { echo "Skipping the tests on $platform: $1." && exit 3; }
require() { command -v "$1" >/dev/null || [[ -e $1 ]] || skip "$1 is missing"; }

# Between them, the two run the oldest Python that forno supports and the newest.
case $platform in
windows)
    require wine
    version=3.14 channel=win-64 site=$home/Lib/site-packages tags=(--platform win_amd64)
    set -- colorama "$@"
    ;;
aarch64)
    require qemu-aarch64 && require /usr/aarch64-linux-gnu/lib/libc.so.6
    version=3.15 channel=linux-aarch64 site=$home/lib/python3.15/site-packages
    tags=(--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64)
    ;;
*) echo "usage: $0 windows|aarch64 [PACKAGE...]" >&2 && exit 2 ;;
esac
native=python$version
require "$native"

if [[ ! -d $site ]]; then
    require micromamba
    micromamba create --quiet --yes --prefix "$home" --platform $channel --channel conda-forge python=$version >/dev/null ||
        { rm -rf "$home" && skip "its Python could not be installed"; }
    echo '*' >"$home/.gitignore"
fi

mapfile -t packages < <("$native" -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")')
packages+=(pytest "$@")
if [[ $(cat "$home/installed" 2>/dev/null) != "${packages[*]}" ]]; then
    "$native" -m pip install --quiet --no-compile --no-warn-conflicts --upgrade --target "$site" \
        --only-binary :all: "${tags[@]}" "${packages[@]}" || skip "${packages[*]} could not be installed"
    echo "${packages[*]}" >"$home/installed"
fi

rm -rf "$site/forno"
cp -r api "$site/forno"
cp -r codegen dsl runtime "$site/forno"

if [[ $platform == windows ]]; then
    rm -f "$home/DLLs/_wmi.pyd" # `platform` would call it, and it crashes Wine 8
    # Wine 8 lacks functions that NumPy calls, so it takes the real ucrtbase.dll, which comes with this Python.
    cat >"$home/python" <<END
#!/usr/bin/env bash
export WINEPREFIX="$home/wine" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase=n,b"
export WINEPATH="Z:$home;Z:$home/Library/bin"
[[ -d \$WINEPREFIX ]] || wine winecfg -v win10 &>/dev/null
unset PYTHONDONTWRITEBYTECODE FORNO_CACHE_DIR
set -o pipefail
# Python cannot use every kind of Unix stream, so each gets a pipe. Wine's own messages must stay out of stdout.
{ wine "$home/python.exe" "\$@" </dev/null 2>&1 >&3 3>&- | cat >&2; } 3>&1 | cat
END
else
    # Making bytecode is ten times slower under QEMU.
    "$native" -m compileall -q -x '/(tests|testing|cuda|lexers|f2py|pip|onnx)/' "$site" >/dev/null || true
    # Child processes start through this script too, since the kernel cannot run an aarch64 program by itself.
    cat >"$home/bin/python-in-qemu" <<END
#!/usr/bin/env bash
unset PYTHONDONTWRITEBYTECODE
exec qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1 -0 "$home/bin/python-in-qemu" "$home/bin/$native" "\$@"
END
    ln -sf bin/python-in-qemu "$home/python"
fi
chmod +x "$home/python"

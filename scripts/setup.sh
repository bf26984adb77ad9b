#!/bin/sh
# Installs what a goal needs and this machine lacks: system packages with apt, and Python packages
# into .venv at the versions in constraints.txt. PYTHON names the interpreter to use.
set -eu
cd "$(dirname "$0")/.."

DIFFOSCOPE=diffoscope==332
SLANG=slangtorch==1.3.22
# A server that is installed for the tests should not run, now or at the next boot.
SERVERS="pgbouncer postgresql redis-server"
# What the tests need and Debian lacks.
CONDA_TOOLS="actionlint cosign minio-server"
START_POLICY=/usr/sbin/policy-rc.d

goal=${1:-}
case $goal in
demo) extras=demo ;;
lint | develop | test | compose | windows | benchmarks) extras=demo,dev ;;
*) echo "usage: $0 demo|lint|develop|test|compose|windows|benchmarks" >&2 && exit 2 ;;
esac

say() { echo "setup: $*" >&2; }
fail() { say "$@" && exit 2; }
have() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
installed() { [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }
offered() { LC_ALL=C apt-cache policy "$1" | grep -q 'Candidate: [0-9]'; }
apt_has_lists() { apt-get indextargets | grep -q '^Created-By: Packages'; }
has_compose() { have docker-compose && docker-compose version | grep -q '^Docker Compose'; }

find_python() {
    for name in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name" && return
        fi
    done
    fail "Python 3.11 or newer is needed: install it, or name it in PYTHON"
}

has_clang() {
    for folder in $(echo "$PATH" | tr : ' '); do
        for program in "$folder"/clang "$folder"/clang-[0-9]*; do
            [ -x "$program" ] && return
        done
    done
    return 1
}

llvm_releases() {
    # 16 has faults that the tests catch live, and the newest shows that they are gone.
    for n in 16 $(apt-cache pkgnames clang- | sed -n 's/^clang-\([0-9]*\)$/\1/p' | sort -n | tail -1); do
        echo "clang-$n llvm-$n"
    done
}

compose_package() {
    # Debian 13 has Compose 2 under the first name. Older Debian and Ubuntu have Compose 1 there.
    if LC_ALL=C apt-cache policy docker-compose | grep -q 'Candidate: [2-9]'; then
        echo docker-compose
    else
        echo docker-compose-v2
    fi
}

wanted_packages() {
    "$python" -c 'import ensurepip' 2>/dev/null ||
        "$python" -c 'import sys; print("python3.%d-venv" % sys.version_info.minor)'
    case $goal in
    demo | develop)
        have bwrap || echo bubblewrap
        has_clang || echo clang
        echo faketime libc6-dev make
        ;;
    test)
        llvm_releases
        have rustc || echo rustc
        have cargo || echo cargo
        echo clang-14 clang-19 glslang-tools glslc libclang-rt-16-dev lld-16 lld-22 xxd
        echo ccache cmake gcc git make ninja-build procps
        echo bubblewrap chromium faketime libc6-dev netavark openssl podman runc spirv-tools "$SERVERS"
        [ "$(id -u)" = 0 ] || echo uidmap
        ;;
    compose)
        echo aardvark-dns catatonit debootstrap debian-archive-keyring iproute2 iptables netavark
        echo podman runc
        has_compose || have micromamba || compose_package
        ;;
    windows) echo bubblewrap lld-16 llvm-16 unzip wine wine64 ;;
    benchmarks)
        llvm_releases
        echo clang-14 clang-19 clang-22 cvise glslang-tools reprotest
        echo bubblewrap libarchive-dev libc6-dev libmagic-dev make xxd "$SERVERS"
        ;;
    esac
}

# Sorts what is wanted and not installed into $missing and $unavailable.
survey_packages() {
    missing="" unavailable=""
    for package in $(wanted_packages); do
        if installed "$package"; then
            continue
        elif offered "$package"; then
            missing="$missing $package"
        else
            unavailable="$unavailable $package"
        fi
    done
}

install_system_packages() {
    if ! have apt-get; then
        wanted=$(wanted_packages 2>/dev/null | xargs)
        [ -z "$wanted" ] || say "there is no apt here: see that you have the like of $wanted"
        return
    fi
    survey_packages
    if [ -n "$missing" ] || { [ -n "$unavailable" ] && ! apt_has_lists; }; then
        [ "$(id -u)" = 0 ] || have sudo || fail "root or sudo is needed to install$missing$unavailable"
        say "updating apt's lists"
        as_root apt-get update -qq || say "some lists could not be updated"
        survey_packages
    fi
    [ -z "$unavailable" ] || say "this system does not offer$unavailable: what needs that is skipped"
    [ -n "$missing" ] || return 0

    say "installing with apt:$missing"
    if [ ! -e $START_POLICY ]; then
        trap 'as_root rm -f $START_POLICY' EXIT
        trap 'exit 130' HUP INT TERM
        printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $START_POLICY
    fi
    # shellcheck disable=SC2086
    log=$(as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 $missing 2>&1) || fail "apt failed: $log"
    for server in $SERVERS; do
        case "$missing " in
        *" $server "*) as_root /usr/sbin/update-rc.d "$server" disable || say "$server may start at boot" ;;
        esac
    done
}

make_environment() {
    "$1/bin/python" -c '' 2>/dev/null || "$python" -m venv --clear "$1"
    [ -x "$1/bin/pip3" ] || "$1/bin/python" -m ensurepip >/dev/null
}

install_python_packages() {
    make_environment .venv
    # The environment's scripts hold its path, so a checkout that has moved needs them anew.
    stamp=.venv/.installed-$({ pwd && cat pyproject.toml constraints.txt; } | cksum | tr ' ' -)
    grep -qs "^$extras" "$stamp" && return
    say "installing shaderaudit[$extras] and its Python packages into .venv"
    rm -f .venv/.installed-*
    .venv/bin/python -m pip install -qq --disable-pip-version-check \
        --constraint constraints.txt --editable ".[$extras]"
    echo "$extras" >"$stamp"
}

install_diffoscope() {
    [ -x .venv/diffoscope/bin/diffoscope ] && return
    say "installing $DIFFOSCOPE into .venv/diffoscope"
    make_environment .venv/diffoscope
    .venv/diffoscope/bin/python -m pip install -qq --disable-pip-version-check $DIFFOSCOPE
}

# Slang's makers publish slangc inside this package. Its dependencies are not needed.
install_slang() {
    [ -x .venv/slang/slangtorch/bin/slangc ] || [ "$(uname -m)" != x86_64 ] && return
    say "installing $SLANG into .venv/slang"
    .venv/bin/python -m pip install -qq --disable-pip-version-check --no-deps --target .venv/slang $SLANG
    chmod +x .venv/slang/slangtorch/bin/slangc
}

install_compose() {
    has_compose || [ -x .venv/compose/bin/docker-compose ] && return
    have micromamba || fail "Compose 2 or newer is needed: put it on PATH as docker-compose"
    say "installing docker-compose from conda-forge into .venv/compose"
    micromamba create --yes --quiet --prefix "$PWD/.venv/compose" --channel conda-forge docker-compose
}

install_conda_tools() {
    grep -qsx "$CONDA_TOOLS" .venv/tools/installed && return
    if ! have micromamba; then
        say "there is no micromamba here: what needs $CONDA_TOOLS is skipped, unless it is on PATH"
        return
    fi
    say "installing $CONDA_TOOLS from conda-forge into .venv/tools"
    rm -rf .venv/tools
    # shellcheck disable=SC2086
    micromamba create --yes --quiet --prefix "$PWD/.venv/tools" --channel conda-forge $CONDA_TOOLS
    echo "$CONDA_TOOLS" >.venv/tools/installed
}

python=$(find_python)
install_system_packages
install_python_packages
[ "$goal" != test ] || install_conda_tools
case $goal in
benchmarks) install_diffoscope ;;
compose) install_compose ;;
test | develop)
    [ "$goal" = develop ] || install_slang
    bwrap --unshare-all --ro-bind / / --proc /proc true 2>/dev/null ||
        say "bubblewrap does not work here, and workers and their tests need it: see docs/isolation.md"
    ;;
esac

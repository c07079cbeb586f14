# shellcheck shell=bash
# What the scripts share: finding Python, making the .venv, and installing this checkout into it.
# Source it, then call `use_venv` and `install_mpsgraph EXTRAS`. It must run in macOS's bash 3.2.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=${MPSGRAPH_VENV:-$ROOT/.venv}

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$1" >&2
  shift
  [ $# -eq 0 ] || printf '  %s\n' "$@" >&2
  exit 1
}

is_macos() { [ "$(uname -s)" = Darwin ]; }

# The newest Python 3 for which every package in constraints.txt has wheels.
NEWEST_TESTED_MINOR=13

# is_suitable_python PYTHON [NEWEST MINOR VERSION]
is_suitable_python() {
  "$1" -c "import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, ${2:-99}))" >/dev/null 2>&1
}

# Prints the path of a Python 3.11 or newer, if possible one that the tests run on. $PYTHON chooses one.
find_python() {
  local candidate newest
  if [ -n "${PYTHON:-}" ]; then
    is_suitable_python "$PYTHON" || die "PYTHON=$PYTHON is not Python 3.11 or newer"
    command -v "$PYTHON"
    return
  fi
  for newest in "$NEWEST_TESTED_MINOR" 99; do
    for candidate in python3 python3.{13,12,11,14,15} python /opt/homebrew/bin/python3 /usr/local/bin/python3 \
      "$(uv python find --no-project '>=3.11' 2>/dev/null)"; do
      if is_suitable_python "$candidate" "$newest"; then
        command -v "$candidate"
        return
      fi
    done
  done
  die "mpsgraph needs Python 3.11 or newer, and none was found. Install one, or set PYTHON to its path:" \
    "macOS:           brew install python@3.$NEWEST_TESTED_MINOR" \
    "Debian, Ubuntu:  sudo apt install python3 python3-venv python3-dev" \
    "anywhere:        uv python install"
}

check_build_tools() {
  if is_macos; then
    [ "$(sw_vers -productVersion | cut -d. -f1)" -ge 15 ] || die "mpsgraph needs macOS 15 or newer"
    xcode-select -p >/dev/null 2>&1 || die "mpsgraph is built with Apple's compiler. Install it:" \
      "xcode-select --install"
  elif [ -z "${CXX:-}" ] && [ -z "$(type -p c++ g++ clang++)" ]; then
    die "mpsgraph is built with a C++20 compiler, and none was found. Install one:" "sudo apt install g++"
  fi
  python -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
    die "Python's C headers are missing. Install them:" "sudo apt install python3-dev"
}

# Makes the virtual environment if need be, and puts it first on PATH.
use_venv() {
  local python
  if ! is_suitable_python "$VENV/bin/python" || ! "$VENV/bin/python" -c 'import pip' 2>/dev/null; then
    python=$(find_python) || exit 1
    say "Creating $VENV with $("$python" --version)"
    "$python" -m venv "$VENV" >&2 ||
      die "could not create $VENV. On Debian and Ubuntu, install venv first:" "sudo apt install python3-venv"
    rm -f "$VENV"/.installed-*
  fi
  export VIRTUAL_ENV="$VENV" PATH="$VENV/bin:$PATH"
}

# Runs a command with its output in a log, which is shown only if it fails. A terminal sees the time pass.
run_logged() {
  local log="$VENV/install.log" start=$SECONDS ticker='' status=0
  if [ -t 2 ]; then
    while sleep 1 && kill -0 $$ 2>/dev/null; do
      printf '\r    %d:%02d ' $(((SECONDS - start) / 60)) $(((SECONDS - start) % 60)) >&2
    done &
    ticker=$!
  fi
  "$@" >"$log" 2>&1 || status=$?
  if [ -n "$ticker" ]; then
    kill "$ticker" && wait "$ticker" 2>/dev/null || true
    printf '\r           \r' >&2
  fi
  if [ "$status" -ne 0 ]; then
    tail -n 40 "$log" >&2
    die "that step failed; $log has all of its output"
  fi
}

# Changes whenever a file that goes into the package does.
source_checksum() {
  (
    cd "$ROOT" || exit 1
    find pyproject.toml CMakeLists.txt cmake csrc python -type f \
      ! -name '*.pyc' ! -name '*.so' ! -name '*.dylib' ! -name .DS_Store -exec cksum {} + 2>/dev/null || true
  ) | LC_ALL=C sort | cksum
}

# install_mpsgraph EXTRAS [PIP OPTION...]: installs the checkout, unless it is installed and has not changed.
install_mpsgraph() {
  local extras=$1 stamp="$VENV/.installed-$1" checksum other
  shift
  checksum="$(source_checksum) $*"
  grep -qsxF "$checksum" "$stamp" && return 0
  check_build_tools
  if [ -d "$VENV/build" ]; then
    say "Rebuilding what has changed in mpsgraph"
  else
    say "Building mpsgraph and installing its dependencies; this takes a few minutes, once"
  fi
  for other in "$VENV"/.installed-*; do
    grep -qsxF "$checksum" "$other" || rm -f "$other"
  done
  # Build tools that stay in the environment, and a build folder that stays too, make later builds short.
  python -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], "cmake", "ninja", sep="\n")' \
    <"$ROOT/pyproject.toml" >"$VENV/build-requirements.txt"
  run_logged python -m pip install --requirement "$VENV/build-requirements.txt"
  (cd "$ROOT" && run_logged python -m pip install --no-build-isolation \
    --config-settings "build-dir=$VENV/build" "$@" ".[$extras]") || exit 1
  printf '%s\n' "$checksum" >"$stamp"
}

# install_test_environment: the checkout with the test and lint tools, in a build that the stand-in can reuse.
install_test_environment() {
  is_suitable_python python "$NEWEST_TESTED_MINOR" ||
    say "Some test tools lack wheels for $(python --version). If they fail, install Python 3.$NEWEST_TESTED_MINOR and remove $VENV"
  if command -v ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR="$ROOT" CCACHE_NOHASHDIR=1
    # Without these, ccache skips every file that uses a precompiled header.
    export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  fi
  export MPSGRAPH_BUILD_DIR="$VENV/build"
  install_mpsgraph test,lint --constraint "$ROOT/scripts/constraints.txt" \
    --config-settings "cmake.define.MPSGRAPH_WERROR=${MPSGRAPH_WERROR:-OFF}"
}

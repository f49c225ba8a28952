#!/usr/bin/env bash
# Install edgepest on a Jetson, beside JetPack's own TensorRT, OpenCV and NumPy.
# This file is copied to the device with the wheels, so it must not depend on another file.
set -euo pipefail

# Written by --download: the target on its first line, then the version of every wheel.
LOCK_FILE=edgepest-lock.txt

print_usage() {
    cat <<'END'
Usage: install-jetson.sh [--wheels DIR] [--venv DIR] [--python PROGRAM]
       install-jetson.sh --download DIR [--jetpack 6|7] [--arch aarch64|x86_64] [--python PROGRAM]

  --wheels DIR      Install from this directory, with no network.
  --venv DIR        Where to install. Default: ~/edgepest-env
  --python PROGRAM  The Python that has JetPack's modules; for --download, any with pip. Default: python3
  --download DIR    On any machine with a network, fill a directory for --wheels.
  --jetpack N       The device's JetPack, for --download. Default: 6
  --arch NAME       The device's CPU architecture, for --download. Default: aarch64
END
}

exit_with_error() {
    echo "Error: $*" >&2
    exit 2
}

# Build the edgepest wheel in $temporary_directory, with the Python in $1.
build_wheel() {
    [ -f "$checkout/pyproject.toml" ] ||
        exit_with_error "$checkout is not an edgepest checkout. Outside one, pass --wheels DIR."
    # The wheel is pure Python, so the interpreter that builds it need not be able to run it.
    "$1" -m pip wheel --quiet --no-deps --ignore-requires-python --wheel-dir "$temporary_directory" "$checkout"
}

# Print the wheel's requirements on this JetPack, without pip's OpenCV, which would hide JetPack's.
print_requirements() {
    local wheel="$1" numpy_major="$2"
    "$python" - "$wheel" <<'END'
import email, sys, zipfile
with zipfile.ZipFile(sys.argv[1]) as wheel:
    metadata = next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
    for requirement in email.message_from_bytes(wheel.read(metadata)).get_all("Requires-Dist"):
        if "extra ==" not in requirement and not requirement.startswith("opencv"):
            print(requirement)
END
    # JetPack's modules are compiled against its NumPy's major version.
    echo "numpy==$numpy_major.*"
    # The bindings must not be newer than the driver. For CUDA 12.6 they still had the name cuda-python.
    if [ "$jetpack" = 6 ]; then echo 'cuda-python==12.6.2.post1'; else echo 'cuda-bindings==13.*'; fi
}

# Run uv with pip's index, certificate and proxy settings, which uv does not read by itself.
# They go through the environment, because an index URL can contain a password.
run_uv() {
    "$python" - "$tools_directory/bin/uv" "$@" <<'END'
import ast, os, subprocess, sys
UV_VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}
listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
pip_config = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
settings = {}
for section in ("global.", "download.", ":env:."):  # in increasing precedence
    for key, value in pip_config.items():
        if key.startswith(section):
            settings[key[len(section):]] = ast.literal_eval(value).strip()
for option, variable in UV_VARIABLES.items():
    if settings.get(option):
        value = settings[option]
        os.environ[variable] = ",".join(value.split()) if option == "find-links" else value.replace("\n", " ")
has_no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
sys.exit(subprocess.call(sys.argv[1:] + ["--no-index"] * has_no_index))
END
}

download_wheels() {
    local python_version glibc_minor minor
    case "$jetpack" in
        6) python_version=3.10 glibc_minor=35 ;;
        7) python_version=3.12 glibc_minor=39 ;;
        *) exit_with_error "--jetpack must be 6 or 7; got $jetpack." ;;
    esac
    case "$arch" in
        aarch64 | x86_64) ;;
        *) exit_with_error "--arch must be aarch64 or x86_64; got $arch." ;;
    esac
    mkdir -p "$download" || exit_with_error "--download must be a writable directory; got $download."
    # A current pip comes with uv, because pip 23 takes over twice as long to read the index.
    PIP_ROOT_USER_ACTION=ignore "$python" -m pip install --quiet --no-user --no-compile --no-warn-conflicts \
        --only-binary :all: --target "$tools_directory" 'uv>=0.8,<1' pip
    export PYTHONPATH="$tools_directory"
    build_wheel "$python"
    { print_requirements "$temporary_directory"/edgepest-*.whl 1; echo pip; } >"$requirements"

    # pip evaluates environment markers for the running interpreter, even with --python-version and --platform
    # (pypa/pip#10050). So uv resolves the versions for the device, and pip only downloads them.
    local lock="$temporary_directory/$LOCK_FILE"
    echo "# Python $python_version on $arch" >"$lock"
    # unsafe-best-match is pip's own rule: the best version from all of the configured indexes.
    run_uv pip compile "$requirements" --quiet --no-config --no-cache --no-header --no-annotate \
        --python "$python" --no-python-downloads --index-strategy unsafe-best-match --only-binary :all: \
        --python-version "$python_version" --python-platform "$arch-manylinux_2_$glibc_minor" >>"$lock"

    local platforms=(--platform "manylinux2014_$arch")
    for minor in $(seq 17 "$glibc_minor"); do platforms+=(--platform "manylinux_2_${minor}_$arch"); done
    "$python" -m pip download --quiet --no-deps --only-binary :all: --dest "$temporary_directory" \
        --python-version "$python_version" --implementation cp "${platforms[@]}" --requirement "$lock"

    # The install finds these two by name. The lock file excludes any other wheel of an earlier download.
    rm -f "$download"/edgepest-*.whl "$download"/pip-*.whl
    mv -f "$temporary_directory"/*.whl "$lock" "$download"
    [ "$0" -ef "$download/install-jetson.sh" ] || cp "$0" "$download/install-jetson.sh"
    echo "Copy $download to the device, and in it run: bash install-jetson.sh --wheels ."
}

# Create $venv from $wheels alone, and set $edgepest_wheel and $pip_options.
create_offline_venv() {
    local edgepest_wheels=("$wheels"/edgepest-*.whl) pip_wheels=("$wheels"/pip-*.whl) wheel_target device_target
    [ -f "${edgepest_wheels[0]}" ] && [ -f "${pip_wheels[0]}" ] ||
        exit_with_error "$wheels was not made by --download."
    edgepest_wheel="${edgepest_wheels[0]}"
    # pip's configuration can name other directories and URLs, which --no-index does not disable.
    export PIP_CONFIG_FILE=/dev/null
    pip_options+=(--isolated --no-index --find-links "$wheels")
    if [ -f "$wheels/$LOCK_FILE" ]; then
        wheel_target="$(sed -n '1s/^# //p' "$wheels/$LOCK_FILE")"
        device_target="$("$python" -c '
import platform, sys
print("Python %d.%d on" % sys.version_info[:2], platform.machine())')"
        [ "$wheel_target" = "$device_target" ] || exit_with_error "$wheels has wheels for $wheel_target," \
            "but $python is $device_target. Run --download again with this device's --jetpack and --arch."
        pip_options+=(--constraint "$wheels/$LOCK_FILE")
    fi
    # Ubuntu ships pip and ensurepip apart from Python, and a device with no network cannot fetch them.
    "$python" -m venv --system-site-packages --without-pip "$venv"
    "$venv/bin/python" -s "${pip_wheels[0]}/pip" install --ignore-installed "${pip_options[@]}" pip
}

# Create $venv with pip's configured index, and set $edgepest_wheel.
create_online_venv() {
    "$python" -m venv --system-site-packages "$venv" || exit_with_error "Run: sudo apt install python3-venv"
    build_wheel "$venv/bin/python"
    edgepest_wheel="$(echo "$temporary_directory"/edgepest-*.whl)"
}

install_edgepest() {
    local numpy_major edgepest_wheel pip_options=(--quiet --no-warn-conflicts)
    # cv2 is not imported: some builds do not import until the environment has its newer NumPy.
    numpy_major="$("$python" -s -c '
import importlib.util, numpy
assert importlib.util.find_spec("cv2"), "there is no cv2"
print(numpy.__version__.split(".")[0])')" ||
        exit_with_error "$python lacks OpenCV or NumPy. Run: sudo apt install nvidia-jetpack python3-numpy"
    jetpack="$("$python" -c 'import sys; print(6 if sys.version_info < (3, 11) else 7)')"
    [ ! -e "$venv" ] || [ -e "$venv/pyvenv.cfg" ] || [ -z "$(ls -A "$venv")" ] ||
        exit_with_error "$venv is in use and is not a virtual environment. Pass another --venv."

    if [ -n "$wheels" ]; then create_offline_venv; else create_online_venv; fi
    print_requirements "$edgepest_wheel" "$numpy_major" >"$requirements"
    "$venv/bin/python" -s -m pip install "${pip_options[@]}" --requirement "$requirements"
    "$venv/bin/python" -s -m pip install "${pip_options[@]}" --no-deps --force-reinstall "$edgepest_wheel"
    echo "Installed. Next run: $venv/bin/edgepest doctor"
}

checkout="$(cd "$(dirname "$0")/.." && pwd)"
venv="$HOME/edgepest-env" python=python3 wheels="" download="" jetpack=6 arch=aarch64
while [ $# -gt 0 ]; do
    case "$1" in
        -h | --help) print_usage; exit 0 ;;
        --wheels | --venv | --python | --download | --jetpack | --arch)
            [ -n "${2:-}" ] || exit_with_error "$1 needs a value."
            printf -v "${1#--}" %s "$2"
            shift 2 ;;
        *) exit_with_error "$1 is not an option. See --help." ;;
    esac
done

temporary_directory="$(mktemp -d)"
trap 'rm -rf "$temporary_directory"' EXIT
requirements="$temporary_directory/requirements.txt" tools_directory="$temporary_directory/tools"

if [ -n "$download" ]; then download_wheels; else install_edgepest; fi

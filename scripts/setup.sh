# Sourced by the other scripts. `set_up NAME` makes the checkout's environment NAME with the tested versions.
# It installs uv, which supplies Python 3.14 where the machine has another.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

uv() {
    if [ ! -x "$root/.venv-uv/bin/uv" ]; then
        python3 -m venv "$root/.venv-uv"
        "$root/.venv-uv/bin/pip" install --quiet uv
    fi
    "$root/.venv-uv/bin/uv" --quiet "$@"
}

# Arguments after the name go to `uv pip install`. Nothing is done if the requirements have not changed.
set_up() {
    venv="$root/$1"
    shift
    wanted=$({ echo "$root" "$@"; cat "$root/pyproject.toml" "$root"/requirements/*.txt; } | cksum)
    if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Setting up $venv ..." >&2
        [ -x "$venv/bin/python" ] || uv venv --python "$(cat "$root/.python-version")" "$venv"
        (cd "$root" && uv pip install --python "$venv" --compile-bytecode --constraints requirements/tested.txt "$@")
        echo "$wanted" >"$venv/installed"
    fi
}

set_up_main() {
    set_up .venv --editable ".[test]"
}

# MONAI Label's own requirements force a NumPy that has no build for Python 3.14, so it is installed without them.
set_up_label() {
    set_up .venv-label --editable ".[mlflow]" --requirements requirements/label.txt
    [ -x "$venv/bin/monailabel" ] || uv pip install --python "$venv" --compile-bytecode --no-deps monailabel==0.8.5 pydicom-seg==0.4.1
}

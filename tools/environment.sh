# Makes and activates conda environments. Sourced by ./dev.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/refluent"

# solve SPECIFICATION PREFIX: installs the packages with whichever installer the machine has.
solve() {
  local python="${REFLUENT_BOOTSTRAP_PYTHON:-python3}"
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --override-channels --channel conda-forge --file "$1" --prefix "$2"
  elif command -v mamba >/dev/null; then
    mamba env create --yes --quiet --file "$1" --prefix "$2"
  elif command -v conda >/dev/null; then
    conda env create --quiet --file "$1" --prefix "$2"
  elif command -v "$python" >/dev/null; then
    local -x PYTHONPATH="$cache/rattler${PYTHONPATH:+:$PYTHONPATH}"
    if ! "$python" -c 'import rattler' 2>/dev/null; then
      "$python" -m pip install --quiet --upgrade --target "$cache/rattler" 'py-rattler==0.26.*'
    fi
    "$python" "$root/tools/create_environment.py" "$1" "$2"
  else
    echo "dev: making the environment needs micromamba, mamba, conda, or python3 with pip." >&2
    return 1
  fi
}

# find_environment SPECIFICATION: sets `prefix`, and makes the environment on first use.
# The folder is named after the file's content, so editing the file gives a new environment.
find_environment() {
  local folder
  folder="$cache/environments/$(sha256sum <"$1" | cut -c 1-12)"
  if [[ ! -e "$folder.ready" || ! -d "$folder" ]]; then
    mkdir -p "$cache/environments"
    (
      flock 9
      if [[ ! -e "$folder.ready" || ! -d "$folder" ]]; then
        echo "dev: making the environment of ${1#"$root/"} in $folder. This happens once." >&2
        rm -rf "$folder" "$folder.ready"
        solve "$1" "$folder" >&2 </dev/null
        touch "$folder.ready"
      fi
    ) 9>"$folder.lock"
  fi
  prefix="$(readlink -f "$folder")"
}

# activate SPECIFICATION. An installer's own `run` command would wait for ever on Bazel's server.
activate() {
  find_environment "$1"
  export CONDA_PREFIX="$prefix" PATH="$prefix/bin:$PATH" PYTHONNOUSERSITE=1
  unset PYTHONHOME PYTHONPATH
}

# Calls Bazel itself, because conda-forge's wrapper splits arguments that hold spaces.
# The output root is the wrapper's, so the two share one server.
bazel() {
  JAVA_HOME="$CONDA_PREFIX/lib/jvm" bazel-real --output_user_root="$CONDA_PREFIX/share/bazel" "$@"
}

#!/usr/bin/env bash
# Runs libraries.py with these arguments, in an environment of its own that has the libraries.
set -euo pipefail
here=$(dirname "$0")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/insitu
environment=$cache/libraries
requirements=$here/../requirements/libraries.txt

if ! cmp -s "$requirements" "$environment/installed.txt"; then
  echo "Installing the libraries into $environment" >&2
  if command -v micromamba >/dev/null; then
    # This shares the far smaller PyTorch that exports the benchmark's models.
    "$here/models/export.sh" --help 2>/dev/null
    "$cache/torch/bin/python" -m venv --system-site-packages "$environment"
  else
    python3 -m venv "$environment"
  fi
  "$environment/bin/python" -m pip install --quiet -r "$requirements" >&2
  cp "$requirements" "$environment/installed.txt"
fi
if grep -qF "$cache/torch" "$environment/pyvenv.cfg"; then
  # That PyTorch needs a newer C++ library than the system's, which would otherwise load first.
  export LD_PRELOAD=$cache/torch/lib/libstdc++.so.6
fi
exec "$environment/bin/python" "$here/libraries.py" "$@"

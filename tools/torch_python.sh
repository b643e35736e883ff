#!/usr/bin/env bash
# Runs Python with these arguments, in an environment of its own that has PyTorch.
set -euo pipefail
requirements=$(dirname "$0")/../requirements
environment=${XDG_CACHE_HOME:-$HOME/.cache}/insitu/torch
python=$environment/bin/python

has() {
  "$python" -c "import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))" \
    "$@" 2>/dev/null
}

if ! has onnx torchvision transformers; then
  echo "Installing PyTorch into $environment" >&2
  rm -rf "$environment"
  if command -v micromamba >/dev/null; then
    # This build is for CPUs only, and far smaller.
    version=$(python3 -c "import sys; print(*sys.version_info[:2], sep='.')")
    micromamba create -y -q -p "$environment" -c conda-forge \
      "python=$version" pytorch-cpu=2.13 torchvision transformers=5.17 onnx >&2
  else
    python3 -m venv "$environment"
    "$python" -m pip install --quiet -r "$requirements/export.txt" >&2
  fi
fi
has expecttest ml_dtypes pytest || "$python" -m pip install --quiet -r "$requirements/torch.txt" >&2
exec "$python" "$@"

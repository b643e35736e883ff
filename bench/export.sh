#!/usr/bin/env bash
# Runs zoo.py with these arguments, in an environment of its own that has PyTorch.
set -euo pipefail
here=$(dirname "$0")
environment=${XDG_CACHE_HOME:-$HOME/.cache}/insitu/torch

if ! "$environment/bin/python" -c "import onnx, torchvision, transformers" 2>/dev/null; then
  echo "Installing PyTorch into $environment, to export the models" >&2
  rm -rf "$environment"
  if command -v micromamba >/dev/null; then
    # This build is for CPUs only, and far smaller.
    micromamba create -y -q -p "$environment" -c conda-forge \
      python=3.11 pytorch-cpu=2.13 torchvision transformers=5.17 onnx >&2
  else
    python3 -m venv "$environment"
    "$environment/bin/python" -m pip install --quiet -r "$here/../requirements/export.txt" >&2
  fi
fi
exec "$environment/bin/python" "$here/zoo.py" "$@" >&2

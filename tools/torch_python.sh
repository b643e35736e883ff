#!/usr/bin/env bash
# Runs Python with these arguments, in an environment of its own that has PyTorch.
# That is the oldest supported PyTorch, unless TORCH names another, as in TORCH=2.16.
set -euo pipefail
requirements=$(dirname "$0")/../requirements
version=${TORCH:-2.13}
environment=${XDG_CACHE_HOME:-$HOME/.cache}/insitu/torch${TORCH:+-$TORCH}
python=$environment/bin/python

has() {
  "$python" -c "import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))" \
    "$@" 2>/dev/null
}

# conda-forge's build is for CPUs only, and far smaller, but comes out later than PyPI's.
install_from_conda() {
  command -v micromamba >/dev/null && micromamba create -y -q -p "$environment" -c conda-forge \
    "python=$(python3 -c "import sys; print(*sys.version_info[:2], sep='.')")" \
    "pytorch-cpu=$version" torchvision transformers=5.17 onnx
}

install_from_pypi() {
  rm -rf "$environment"
  python3 -m venv "$environment"
  "$python" -m pip install --quiet "torch==$version.*" -r "$requirements/export.txt"
}

if ! has onnx torchvision transformers; then
  echo "Installing PyTorch $version into $environment" >&2
  rm -rf "$environment"
  install_from_conda >&2 || install_from_pypi >&2
fi
has expecttest gguf ml_dtypes pytest || "$python" -m pip install --quiet -r "$requirements/torch.txt" >&2
exec "$python" "$@"

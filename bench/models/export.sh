#!/usr/bin/env bash
# Runs zoo.py with these arguments, in the environment that has PyTorch.
here=$(dirname "$0")
exec "$here/../../tools/torch_python.sh" "$here/zoo.py" "$@" >&2

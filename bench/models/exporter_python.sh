#!/usr/bin/env bash
# usage: exporter_python.sh optimum|genai ARGUMENT...
# Runs Python with an exporter's packages. The two need different releases of transformers, so each
# has an environment of its own over the one that export.sh makes. PyTorch's default exporter runs
# in genai's, which has onnxscript.
set -euo pipefail
here=$(dirname "$0")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/insitu
exporter=$1
environment=$cache/$exporter-env

if [[ ! -e $environment/installed ]]; then
  "$here/export.sh" --help >/dev/null
  "$cache/torch/bin/python" -m venv --system-site-packages "$environment"
  "$environment/bin/python" -m pip install --quiet -r "$here/../../requirements/$exporter.txt" >&2
  touch "$environment/installed"
fi
# Conda's PyTorch needs its own C++ library, which a wheel loaded first would displace.
[[ -e $cache/torch/lib/libstdc++.so.6 ]] && export LD_PRELOAD=$cache/torch/lib/libstdc++.so.6
exec "$environment/bin/python" "${@:2}" >&2

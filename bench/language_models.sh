#!/usr/bin/env bash
# usage: language_models.sh OUT NAME
# Runs language_models.py. The two exporters need different releases of transformers, so each has
# an environment of its own over the one that export.sh makes.
set -euo pipefail
here=$(dirname "$0")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/insitu
exporter=optimum
[[ $2 == *genai* ]] && exporter=genai
environment=$cache/$exporter-env

if [[ ! -e $environment/installed ]]; then
  "$here/export.sh" --help >/dev/null
  "$cache/torch/bin/python" -m venv --system-site-packages "$environment"
  "$environment/bin/python" -m pip install --quiet -r "$here/../requirements/$exporter.txt" >&2
  touch "$environment/installed"
fi
# Conda's PyTorch needs its own C++ library, which a wheel loaded first would displace.
[[ -e $cache/torch/lib/libstdc++.so.6 ]] && export LD_PRELOAD=$cache/torch/lib/libstdc++.so.6
exec "$environment/bin/python" "$here/language_models.py" "$@" >&2

#!/usr/bin/env bash
# usage: language_models.sh OUT NAME
# Runs models/language_models.py in the environment of the exporter that NAME needs.
set -euo pipefail
models=$(dirname "$0")/models
exporter=optimum
[[ $2 == *genai* ]] && exporter=genai
exec "$models/exporter_python.sh" "$exporter" "$models/language_models.py" "$@"

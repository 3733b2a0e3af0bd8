#!/usr/bin/env bash
# Lints and type-checks the dashboard's JavaScript. It needs npm, and Node.js 20.19 or later.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The tools stay out of the module: some npm packages hold Go files, which `go list ./...` and gofmt would find.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/gpudev-ci/page-$(cksum <.ci/page/package-lock.json | cut -d' ' -f1)
if [ ! -e "$tools/installed" ]; then
	mkdir -p "$tools"
	cp .ci/page/package.json .ci/page/package-lock.json "$tools"
	(cd "$tools" && npm ci --ignore-scripts --no-audit --no-fund --loglevel error && touch installed)
fi
# The settings import their packages from the folder that they lie in.
cmp -s .ci/page/eslint.config.mjs "$tools/eslint.config.mjs" || cp .ci/page/eslint.config.mjs "$tools"

status=0
"$tools/node_modules/.bin/eslint" --config "$tools/eslint.config.mjs" --max-warnings 0 internal/dashboard/page || status=1
"$tools/node_modules/.bin/tsc" --project .ci/page || status=1
exit $status

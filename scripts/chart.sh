#!/bin/sh
# Lints and renders the Helm chart, alone and inside another, and validates the result against Kubernetes' schemas.
set -eu
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
open_store chart
chart=config/helm/redrive

if ! have helm; then
    if [ ! -x "$store/helm/bin/helm" ]; then
        have micromamba || { say "helm is not on PATH. Install it." && exit 1; }
        micromamba create -q -y -p "$store/helm" -c conda-forge kubernetes-helm >&2
    fi
    PATH=$store/helm/bin:$PATH
fi
validate=$(scripts/packages.sh python)/bin/kubernetes-validate

# Packaging resolves the link to the alerts, and checks what users would install.
mkdir -p "$work/own/charts" "$work/own/templates"
helm package "$chart" -d "$work/own/charts" >/dev/null 2>&1
package=$(echo "$work"/own/charts/*.tgz)
helm lint --quiet --strict "$package" -f "$chart/ci/all-values.yaml"

render() { helm template --kube-version 1.32.0 redrive "$@"; }
render "$package" --set image.repository=redrive >"$work/default.yaml"
render "$package" -f "$chart/ci/all-values.yaml" -s templates/watch.yaml -s templates/console.yaml -s templates/apps.yaml >"$work/all.yaml"

has() { grep -qF "$1" "$work/all.yaml" || { say "the chart does not render $1" && exit 1; }; }
has '"REDRIVE_RETRY_QUEUE", value: "off"'
has '"REDRIVE_DLQ_MAX_BYTES", value: "1073741824"'
[ "$(grep -c 'replicas: 0\|REDRIVE_BACKOFF' "$work/all.yaml")" = 1 ] || { say "the chart renders a null value" && exit 1; }

printf 'apiVersion: v2\nname: own\nversion: 1.0.0\n' >"$work/own/Chart.yaml"
cp "$chart/ci/own-pod.yaml" "$work/own/templates"
render "$work/own" --set redrive.image.repository=redrive,redrive.watch.enabled=false >"$work/own.yaml"
"$validate" --strict "$work/default.yaml" "$work/all.yaml" "$work/own.yaml" config/kubernetes/*.yaml

# Kubernetes has no schema for these. Prometheus checks the rules.
render "$package" -f "$chart/ci/all-values.yaml" -s templates/monitoring.yaml | sed -n 's/^  //; /^groups:/,$p' >"$work/rules.yaml"
"$(scripts/debian-tool.sh promtool prometheus)" check rules "$work/rules.yaml"

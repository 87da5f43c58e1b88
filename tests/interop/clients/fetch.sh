#!/usr/bin/env bash
# Usage: fetch.sh curl|wget URL...
set -euo pipefail
for url in "${@:2}"; do
    if [ "$1" = curl ]; then
        curl --silent --show-error ${AGENT:+--user-agent "$AGENT"} --output "page.$$" --write-out '%{http_code} ' "$url"
    else
        # It fails on an error status.
        wget --no-verbose ${AGENT:+--user-agent "$AGENT"} ${READ_TIMEOUT:+--read-timeout "$READ_TIMEOUT"} -O "page.$$" "$url"
        printf '200 '
    fi
    cat "page.$$"
    echo
done

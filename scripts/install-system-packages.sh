#!/usr/bin/env bash
# Install the Debian packages that the tests need. Run it as root, as often as you like.
set -euo pipefail

packages=(
    chromium                             # the report in a browser
    docker-compose shellcheck            # offline checks of deploy/
    iproute2 nftables                    # hosts in network namespaces, and faults between them
    munge slurm-client slurmctld slurmd  # a single-node Slurm
    postgresql                           # tables that are read from a database, and written to it
)

missing=()
for package in "${packages[@]}"; do
    if [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
        missing+=("$package")
    fi
done
if ((${#missing[@]} == 0)); then
    exit 0
fi

# The tests start their own servers. This is Debian's way to keep packages from starting any.
policy=/usr/sbin/policy-rc.d
if [[ ! -e $policy ]]; then
    trap 'rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"
fi

export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -y -qq --no-install-recommends "${missing[@]}"

#!/bin/bash
set -euo pipefail
# In the lab, the operator's requests come from the nodes' gateway.
operator=$(ip route show default | cut -d' ' -f3)
sudo firewall-cmd --zone=trusted --add-source=10.42.0.0/16 --add-source=10.43.0.0/16 --add-source="$operator"
sudo firewall-cmd --remove-port=6443/tcp
sudo firewall-cmd --runtime-to-permanent

#!/bin/bash
set -euo pipefail
# In the lab, the operator's requests come from the nodes' gateway.
operator=$(ip route show default | cut -d' ' -f3)
sudo ufw allow 8472/udp
sudo ufw allow 22,10250/tcp
sudo ufw allow proto tcp from "$operator" to any port 6443
sudo ufw delete allow 22,6443,10250/tcp

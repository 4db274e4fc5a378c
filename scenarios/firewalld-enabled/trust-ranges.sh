#!/bin/bash
set -euo pipefail
# No --reload: in firewalld 1.3 it also removes flannel's and kube-proxy's rules.
for range in 10.42.0.0/16 10.43.0.0/16; do
  sudo firewall-cmd --zone=trusted --add-source=$range
  sudo firewall-cmd --zone=trusted --add-source=$range --permanent
done

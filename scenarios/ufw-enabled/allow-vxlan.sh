#!/bin/bash
set -euo pipefail
sudo ufw allow 8472/udp comment "flannel VXLAN"

#!/bin/bash
set -euo pipefail
sudo firewall-cmd --zone=trusted --add-source=10.42.0.0/16 --add-source=10.43.0.0/16

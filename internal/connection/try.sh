# These run in the network of a user's pod, after the sweep's functions. $1 is the pod's root folder, which is only read.
resolver=$1/etc/resolv.conf

# The sweep's lookup then asks the pod's name server, not that of the host pod.
nslookup() { command nslookup "$@" "$server"; }

# candidates NAME gives the names that a resolver tries, in order.
candidates() {
  awk -v name="$1" '
    BEGIN { ndots = 1 }
    $1 == "search" { count = split($0, domains) }
    $1 == "options" && match($0, /ndots:[0-9]+/) { ndots = substr($0, RSTART + 6, RLENGTH - 6) + 0 }
    END {
      if (name ~ /\.$/) { print name; exit }
      isFirst = split(name, labels, ".") > ndots
      if (isFirst) print name "."
      for (i = 2; i <= count && i <= 33; i++) if (domains[i] ~ /^[A-Za-z0-9_][A-Za-z0-9_.-]*$/) { sub(/\.$/, "", domains[i]); print name "." domains[i] "." }
      if (!isFirst) print name "."
    }' "$resolver"
}

# resolve TYPE NAME prints the name that was found with its addresses, or the name server's answer.
resolve() {
  [ -f "$resolver" ] || { echo "the pod's resolv.conf cannot be read"; return 2; }
  answer="the pod has no name server"
  for server in $(awk '$1 == "nameserver" && $2 ~ /^[0-9A-Fa-f.:]+$/ && ++n <= 3 {print $2}' "$resolver"); do
    for name in $(candidates "$2"); do
      found=$(lookup "$1" "$name") || { [ "$found" = "no answer" ] && found=$(lookup "$1" "$name"); } && { echo "$name $found"; return; }
      answer="$found from the name server $server"
      case $found in "no nslookup") echo "$found"; return 2 ;; "no answer") continue 2 ;; esac
    done
    break
  done
  echo "$answer"
  return 1
}

# connect_often COUNT ADDRESS PORT: a Service picks an endpoint for each connection. One failure alone is tried again.
connect_often() {
  made=0 tries=0
  while [ $tries -lt "$1" ] || [ $((tries - made)) -eq 1 ] && [ $tries -le "$1" ]; do
    tries=$((tries + 1))
    said=$(connect "$2" "$3")
    case $? in 0) made=$((made + 1)) ;; 1) why=$said ;; *) echo "$said"; return 2 ;; esac
  done
  [ $made -gt 0 ] || { echo "$why"; return 1; }
  [ $made -eq $tries ] || echo "$((tries - made)) of $tries tries failed: $why"
  [ $((tries - made)) -le 1 ]
}

# listeners prints the local addresses of the listening TCP sockets, as the kernel writes them.
listeners() { cat /proc/net/tcp /proc/net/tcp6 | awk '$4 == "0A" {print $2}' | sort -u; }

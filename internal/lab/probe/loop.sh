# Asks each of this sender's targets twice a second. It needs neither the API
# nor the container runtime, so it goes on while k3s restarts.
folder=/var/lib/k3repro/probe

ask() {
  result=fail
  if reply=$(timeout 2 wget -qO- "$2" 2>/dev/null); then
    if [ -z "$3" ] || [ "$reply" = "$3" ]; then result=pass; fi
  fi
  # Opened for reading too, the pipe does not block when nobody listens.
  echo "$1 $result" 1<>$folder/results
}

# A round that takes three times its length shows a lack of CPU, since it waits for no answer.
loop() {
  began=
  while :; do
    read -r uptime _ </proc/uptime
    now=${uptime%.*}${uptime#*.}
    if [ $((now - ${began:-$now})) -ge 150 ]; then echo "$1 starved" 1<>$folder/results; fi
    began=$now
    if [ -f $folder/targets ]; then
      while read -r sender id url expected; do
        if [ "$sender" = "$1" ]; then ask "$id" "$url" "$expected" & fi
      done <$folder/targets
    fi
    # The builtin sleep of k3s's shell ends as soon as any request does.
    /bin/sleep 0.5
  done
}

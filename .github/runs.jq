# Turns `k3repro list -o json` into one run for each version. $tags are further tags of rancher/k3s.
[.scenarios[].name]
| if length == 0 then error("no scenarios were listed") else . end
| [
    {version: "pinned", image: "k3s", scenarios: join("\n")},
    # These scenarios name their own two versions.
    (($tags | split(" ")[]) as $tag
      | {version: $tag, image: "rancher/k3s:\($tag)", scenarios: (. - ["version-skew", "upgrade"] | join("\n"))})
  ]

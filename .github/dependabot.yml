version: 2
updates:
  - package-ecosystem: gomod
    directories: [/, /offline, /examples/custom-detector]
    schedule: {interval: monthly}
    groups:
      modules: {patterns: ["*"]}
    ignore:
      # Later versions need a moby/go-archive that k3d does not compile with. Raise these two together, by hand.
      - dependency-name: github.com/testcontainers/testcontainers-go
      - dependency-name: github.com/moby/go-archive
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: monthly}
    groups:
      actions: {patterns: ["*"]}

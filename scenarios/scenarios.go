// Package scenarios holds the built-in scenario files.
package scenarios

import "embed"

// Files holds one NAME.yaml for each built-in scenario, and a folder NAME for its scripts and playbooks.
//
//go:embed *.yaml ufw-enabled firewalld-enabled
var Files embed.FS

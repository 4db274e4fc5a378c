package stock

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/result"
)

var (
	// autoWrittenFile matches the files that k3s and the system rewrite by themselves.
	autoWrittenFile = regexp.MustCompile(`^` + regexp.QuoteMeta(k3s.Kubeconfig) + `$|^/etc/(mtab|adjtime|ld\.so\.cache|\.pwd\.lock|\.updated)$` +
		`|load-balancer\.json$|/agent/images/\.|/snapshots/etcd-snapshot-|/\.ssh/authorized_keys$|_history$`)
	// secretFile matches the files whose content is never shown, because masking could miss a secret.
	secretFile = regexp.MustCompile(`(?i)^/(root|home)/|shadow|passw(or)?d$|token|secret|credential|kubeconfig|encryption|` +
		`[._-]key$|\.(pem|crt)$|/id_`)
	// k3sSettings matches the files that k3s reads when it starts.
	k3sSettings = regexp.MustCompile(`^` + k3s.ConfigDir + `/|^/etc/(systemd/system|default|sysconfig)/k3s`)
	// setupFile matches the files that provisioning usually writes.
	setupFile = regexp.MustCompile(`^/(etc|usr/local|opt)/`)
	// identity matches the files that are unique to each machine.
	identity = regexp.MustCompile(`^/etc/(hostname|hosts|machine-id|ssh/ssh_host_.*|rancher/node/.*)$`)
	// jobMark matches the line that the lab puts at the top of a script which runs at boot.
	jobMark = regexp.MustCompile(`^export \w*K3REPRO_JOB=\w+\n`)
	// enablingLink matches the link by which systemd starts a unit at boot.
	enablingLink = regexp.MustCompile(`^/etc/systemd/system/[^/]+\.wants/`)
)

func (n nodeStock) addFiles(archive io.Reader) error {
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var data []byte
		if err == nil {
			data, err = io.ReadAll(files)
		}
		if err != nil {
			return fmt.Errorf("the archive of its files: %w", err)
		}
		if name := "/" + strings.TrimPrefix(header.Name, "/"); !autoWrittenFile.MatchString(name) {
			n.Items[Key{result.FileChange, n.node, name}] = fileItem(name, header, data)
		}
	}
}

func fileItem(name string, header *tar.Header, data []byte) Item {
	// k3s's config files are shown even if only root may read them, because the masking knows their secret keys.
	isPrivate := header.Mode&0o044 == 0 && !strings.HasPrefix(name, k3s.ConfigFile)
	item := Item{
		Text: jobMark.ReplaceAllString(string(data), ""), Secret: isPrivate || secretFile.MatchString(name), Header: header, Data: data,
	}
	switch {
	case header.Linkname != "":
		item.Text = "(a link to " + header.Linkname + ")\n"
		return item
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		item.Text = "(" + fingerprint(data) + ")"
	}
	item.Text = fmt.Sprintf("%s%o, owner %d:%d)\n%s\n",
		modeLine, header.Mode&0o7777, header.Uid, header.Gid, strings.TrimSuffix(item.Text, "\n"))
	return item
}

// modeLine begins the first line of a file's text.
const modeLine = "(mode "

// addLargeFiles reads the output of ls -ln. A large file is compared only by its size and time.
func (n nodeStock) addLargeFiles(lines []string) {
	for _, line := range lines {
		details, name, _ := strings.Cut(line, " /")
		if words := strings.Fields(details); len(words) > 5 && !autoWrittenFile.MatchString("/"+name) {
			n.addLine(result.FileChange, "/"+name, fmt.Sprintf("(%s bytes, written %s)", words[4], strings.Join(words[5:], " ")))
		}
	}
}

// IsK3sSetting reports whether the item is a file that k3s reads when it starts.
func (k Key) IsK3sSetting() bool {
	return k.Kind == result.FileChange && k3sSettings.MatchString(k.Name)
}

// Provisioning returns a tar archive of the files that make a new agent like the template node, as an operator's provisioning
// would. It is empty if the two do not differ. k3s's settings are copied only from an agent.
func (s Stock) Provisioning(template string, templateIsAgent bool, newAgent string) ([]byte, error) {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	for key, item := range s.Items {
		isSetup := setupFile.MatchString(key.Name)
		enablesK3s := enablingLink.MatchString(key.Name) && strings.Contains(key.Name, "k3s")
		dependsOnRole := key.IsK3sSetting() || enablesK3s
		isOnlyForServers := dependsOnRole && !templateIsAgent
		if key.Source != template || item.Header == nil || !isSetup || identity.MatchString(key.Name) || isOnlyForServers {
			continue
		}
		header, data, text := *item.Header, item.Data, item.Text
		if key.IsK3sSetting() {
			data, text = bytes.ReplaceAll(data, []byte(template), []byte(newAgent)), strings.ReplaceAll(text, template, newAgent)
		}
		if s.Items[Key{key.Kind, newAgent, key.Name}].Text == text {
			continue
		}
		header.Size = int64(len(data))
		if err := files.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := files.Write(data); err != nil {
			return nil, err
		}
	}
	if archive.Len() == 0 {
		return nil, nil
	}
	err := files.Close()
	return archive.Bytes(), err
}

// RefersTo reports whether another file on the same node names a file, as a unit names what it loads. Comments do not count.
func (s Stock) RefersTo(file Key) bool {
	named := regexp.MustCompile(`(?m)^[^#\n]*` + regexp.QuoteMeta(strings.ToValidUTF8(file.Name, "?")))
	for key, item := range s.Items {
		if key.Kind == result.FileChange && key.Source == file.Source && key != file && named.MatchString(item.Text) {
			return true
		}
	}
	return false
}

package playbook

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/lists"
)

const (
	maxFiles = 2000
	maxBytes = 16 << 20
)

// conventional are the folders that Ansible searches beside a playbook.
var conventional = []string{
	"group_vars", "host_vars", "vars", "defaults", "tasks", "handlers", "templates", "files", "collections",
	"library", "module_utils", "action_plugins", "filter_plugins", "lookup_plugins", "test_plugins",
}

// RolePaths are where roles are looked for, from the playbook's folder. k3s-ansible keeps its own in the second.
func RolePaths() []string { return []string{"roles", "../roles"} }

// Gather returns the playbook at the path main, the conventional folders beside it, and the roles and files that they name.
// It opens nothing else, so it does not read an inventory, an ansible.cfg or a key beside the playbook.
func Gather(fsys fs.FS, main string, data []byte) (map[string][]byte, error) {
	g := &gatherer{fsys: fsys, home: path.Dir(main), files: map[string][]byte{main: data}, tried: map[[2]string]bool{}}
	for _, folder := range conventional {
		g.add(path.Join(g.home, folder))
	}
	g.follow(main+".yml", data) // It is YAML, whatever its ending.
	// The other files are read last, when it is known which of them are login keys.
	maps.DeleteFunc(g.files, func(name string, _ []byte) bool { return name != main && g.isLoginFile(name) })
	for name, data := range g.files {
		if data == nil && g.err == nil && name != main {
			g.files[name], g.err = fs.ReadFile(fsys, name)
		}
	}
	return g.files, g.err
}

type gatherer struct {
	fsys  fs.FS
	home  string
	files map[string][]byte
	// tried holds pairs of a name and a piece.
	tried map[[2]string]bool
	// loginFiles are the paths that variables give for an SSH key or an inventory.
	loginFiles []string
	size       int64
	err        error
}

var sshKeyName = regexp.MustCompile(`(^|/)id_(rsa|dsa|ecdsa|ed25519)(_sk)?$`)

func (g *gatherer) isLoginFile(name string) bool {
	isIt := func(login string) bool { return strings.HasSuffix("/"+name, path.Clean("/"+login)) }
	return sshKeyName.MatchString(name) || slices.ContainsFunc(g.loginFiles, isIt)
}

// add takes a file, or a folder with all that it holds. It ignores a name that does not exist, which may be any other word.
func (g *gatherer) add(name string) { g.addMatching(name, "") }

// addMatching takes only those files of a folder whose paths contain the piece.
func (g *gatherer) addMatching(name, piece string) {
	search := [2]string{name, piece}
	if g.err != nil || g.tried[search] || !fs.ValidPath(name) || name == g.home || isPrivate(strings.TrimPrefix(name, g.home+"/")) {
		return
	}
	g.tried[search] = true
	if _, err := fs.Lstat(g.fsys, name); err != nil {
		return
	}
	info, err := fs.Stat(g.fsys, name)
	switch {
	case err != nil:
		g.err = fmt.Errorf("the link %s is broken, or leads out of the playbook's folder and its parent; put a copy in its place", name)
	case info.IsDir():
		entries, err := fs.ReadDir(g.fsys, name)
		g.err = err
		for _, entry := range entries {
			g.addMatching(path.Join(name, entry.Name()), piece)
		}
	case info.Mode().IsRegular() && strings.Contains(name, piece):
		g.addFile(name, info.Size())
	}
}

func isPrivate(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return part[0] == '.' || part == "ansible.cfg" })
}

func (g *gatherer) addFile(name string, size int64) {
	if _, isTaken := g.files[name]; isTaken {
		return
	}
	if g.size += size; g.size > maxBytes || len(g.files) >= maxFiles {
		g.err = fmt.Errorf("with %s, its roles and files exceed the limit of %d files or %d MiB", name, maxFiles, maxBytes>>20)
		return
	}
	g.files[name] = nil // Gather reads it last, unless it may name other files.
	if slices.Contains([]string{".yml", ".yaml", ".json"}, path.Ext(name)) || strings.Contains(name, "_vars/") {
		g.files[name], g.err = fs.ReadFile(g.fsys, name)
		g.follow(name, g.files[name])
	}
}

var (
	ownFolder = regexp.MustCompile(`\{\{\s*playbook_dir\s*\}\}/`)
	// word finds the names in a value such as "src=a.j2 dest=/etc/a" or "{{ lookup('file', 'a.txt') }}".
	word          = regexp.MustCompile(`[\w./+@-]+`)
	continuesPath = regexp.MustCompile(`^[./]\w`)
	// loginKey matches the variables that name the user's own SSH key or inventory.
	loginKey = regexp.MustCompile(`(?i)(ssh|deploy).*key|^private_?key|identity_?file|inventory(_file|_path)?$`)
	fileKeys = []string{"src", "dir", "file", "script", "vars_files", "role", "roles"}
	roleKeys = []string{"name", "role", "roles", "dependencies", "include_role", "import_role", "loop", "with_items"}
)

// follow adds the roles and files that a YAML file refers to.
func (g *gatherer) follow(file string, data []byte) {
	eachValue(file, data, func(key string, value *yaml.Node) {
		isPublic := strings.Contains(key, "authorized") || strings.HasSuffix(value.Value, ".pub")
		text := ownFolder.ReplaceAllString(value.Value, "")
		names := word.FindAllString(text, -1)
		if loginKey.MatchString(key) && !isPublic {
			g.loginFiles = append(g.loginFiles, names[max(0, len(names)-1):]...)
			return
		}
		if strings.HasPrefix(key, "ansible_") || key == "msg" {
			return
		}
		if role := strings.TrimPrefix(text, "name="); slices.Contains(roleKeys, key) && plainName.MatchString(role) {
			for _, roles := range RolePaths() {
				g.add(path.Join(g.home, roles, role))
			}
		}
		if slices.Contains(fileKeys, key) {
			names = append(names, text)
		}
		for _, name := range names {
			// Of a path that is built from parts, as in keys/{{ user }}.pub, the end shows which files of the folder are meant.
			piece := ""
			if _, rest, _ := strings.Cut(text, name); strings.HasSuffix(name, "/") && strings.Contains(text, "{{") {
				rest, _, _ = strings.Cut(rest, " dest=")
				for _, later := range lists.Filter(word.FindAllString(rest, -1), continuesPath.MatchString) {
					piece = later
				}
			}
			looksLikePath := key != "name" && strings.ContainsAny(name, "./")
			isFileName := looksLikePath || slices.Contains(fileKeys, key)
			if isFileName && strings.Trim(name, "./") != "" && !path.IsAbs(name) {
				g.addMatching(path.Join(g.home, name), piece)
				g.addMatching(path.Join(path.Dir(file), name), piece)
			}
		}
	})
}

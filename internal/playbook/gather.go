package playbook

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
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
	g := &gatherer{fsys: fsys, home: path.Dir(main), files: map[string][]byte{main: data}, tried: map[string]bool{main: true}}
	for _, folder := range conventional {
		g.add(path.Join(g.home, folder))
	}
	g.follow(main+".yml", data) // It is YAML, whatever its ending.
	return g.files, g.err
}

type gatherer struct {
	fsys  fs.FS
	home  string
	files map[string][]byte
	tried map[string]bool
	size  int64
	err   error
}

// add takes a file, or a folder with all that it holds. It ignores a name that does not exist, which may be any other word.
func (g *gatherer) add(name string) {
	if g.err != nil || g.tried[name] || !fs.ValidPath(name) || name == g.home || isPrivate(strings.TrimPrefix(name, g.home+"/")) {
		return
	}
	g.tried[name] = true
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
			g.add(path.Join(name, entry.Name()))
		}
	case info.Mode().IsRegular():
		g.addFile(name, info.Size())
	}
}

func isPrivate(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return part[0] == '.' || part == "ansible.cfg" })
}

func (g *gatherer) addFile(name string, size int64) {
	if g.size += size; g.size > maxBytes || len(g.files) >= maxFiles {
		g.err = fmt.Errorf("with %s, its roles and files exceed the limit of %d files or %d MiB", name, maxFiles, maxBytes>>20)
		return
	}
	data, err := fs.ReadFile(g.fsys, name)
	g.files[name], g.err = data, errors.Join(g.err, err)
	g.follow(name, data)
}

var (
	ownFolder = regexp.MustCompile(`\{\{\s*playbook_dir\s*\}\}/`)
	// word finds the names in a value such as "src=a.j2 dest=/etc/a" or "{{ lookup('file', 'a.txt') }}".
	word = regexp.MustCompile(`[\w./+@-]+`)
	// loginKey matches the variables that name the user's own SSH key or inventory.
	loginKey = regexp.MustCompile(`(?i)(ssh|deploy).*key|^private_?key|identity_?file|inventory(_file|_path)?$`)
	fileKeys = []string{"src", "dir", "file", "script", "vars_files", "role", "roles"}
	roleKeys = []string{"name", "role", "roles", "dependencies", "include_role", "import_role", "loop", "with_items"}
)

// follow adds the roles and files that a YAML file refers to.
func (g *gatherer) follow(file string, data []byte) {
	eachValue(file, data, func(key string, value *yaml.Node) {
		isPublic := strings.Contains(key, "authorized") || strings.HasSuffix(value.Value, ".pub")
		if strings.HasPrefix(key, "ansible_") || key == "msg" || loginKey.MatchString(key) && !isPublic {
			return
		}
		text := ownFolder.ReplaceAllString(value.Value, "")
		if role := strings.TrimPrefix(text, "name="); slices.Contains(roleKeys, key) && plainName.MatchString(role) {
			for _, roles := range RolePaths() {
				g.add(path.Join(g.home, roles, role))
			}
		}
		names := word.FindAllString(text, -1)
		if slices.Contains(fileKeys, key) {
			names = append(names, text)
		}
		for _, name := range names {
			looksLikePath := key != "name" && strings.ContainsAny(name, "./")
			isFileName := looksLikePath || slices.Contains(fileKeys, key)
			if isFileName && strings.Trim(name, "./") != "" && !path.IsAbs(name) {
				g.add(path.Join(g.home, name))
				g.add(path.Join(path.Dir(file), name))
			}
		}
	})
}

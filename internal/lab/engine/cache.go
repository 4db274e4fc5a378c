package engine

import (
	"fmt"
	"os"
	"path/filepath"
)

// CachePath is the absolute path of a folder in the cache. It need not exist.
func CachePath(name string) (string, error) {
	root := os.Getenv("K3REPRO_CACHE_DIR")
	if root == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("no cache folder (set K3REPRO_CACHE_DIR): %w", err)
		}
		root = filepath.Join(user, "k3repro")
	}
	return filepath.Abs(filepath.Join(root, name))
}

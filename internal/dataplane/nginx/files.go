package nginx

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file manages the files that nginx.conf refers to. A file's name starts with its kind: "host" is a symbolic link
// to the key pair that one host serves, "pair" is a certificate chain with its key, "ca" holds a backend's CA, and
// "users" is a password file.

// writeFiles writes the files that a configuration names. Each host's certificate file is a symbolic link to a key
// pair, and is replaced atomically. The boolean result reports whether a host's existing key pair was replaced, and means
// nothing if there is an error.
func writeFiles(dir string, c *config) (rotated bool, err error) {
	// A file is named after its content, so one that exists is already right.
	write := func(name string, content []byte) error {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return nil
		}
		draft := filepath.Join(dir, "draft")
		if err := os.WriteFile(draft, content, 0o600); err != nil {
			return err
		}
		return os.Rename(draft, filepath.Join(dir, name))
	}
	for name, content := range c.files {
		err = errors.Join(err, write(name, content))
	}
	for name, pair := range c.certificates {
		content := slices.Concat(pair.Chain, []byte(pair.Key))
		target := "pair-" + digest(string(content))
		link := filepath.Join(dir, name)
		draft := filepath.Join(dir, "draft-link")
		// A missing link gives an empty oldTarget. The err here is from the earlier writes: after a failure, no link changes.
		if oldTarget, _ := os.Readlink(link); oldTarget != target && err == nil {
			// All three calls run, in order, even if one fails. The host's own link changes only if all three succeed.
			err = errors.Join(write(target, content), os.RemoveAll(draft), os.Symlink(target, draft))
			if err == nil {
				err = os.Rename(draft, link)
			}
			rotated = rotated || oldTarget != ""
		}
	}
	if err != nil {
		return rotated, fmt.Errorf("write nginx's certificate, CA and password files: %w", err)
	}
	return rotated, nil
}

// removeUnusedFiles removes the keys, CAs and password files that none of the configurations needs. It ignores errors,
// since a leftover file costs only space.
func removeUnusedFiles(dir string, configs ...*config) {
	needed := map[string]bool{}
	for _, c := range configs {
		for name := range c.files {
			needed[name] = true
		}
		for name := range c.certificates {
			target, _ := os.Readlink(filepath.Join(dir, name))
			needed[name] = true
			needed[target] = true
		}
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		kind, _, _ := strings.Cut(entry.Name(), "-")
		isGenerated := kind == "host" || kind == "pair" || kind == "ca" || kind == "users"
		if isGenerated && !needed[entry.Name()] {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

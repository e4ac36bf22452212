package nginx

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// store writes the files that a configuration names. A host's file is a link to its
// pair, and is replaced in one step. It reports whether a host that had a pair got another.
func store(dir string, c *config) (rotated bool, err error) {
	write := func(name string, content []byte) error { // A name follows from the content.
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
		target, link, draft := "pair-"+digest(string(content)), filepath.Join(dir, name), filepath.Join(dir, "draft-link")
		if was, _ := os.Readlink(link); was != target && err == nil {
			if err = errors.Join(write(target, content), os.RemoveAll(draft), os.Symlink(target, draft)); err == nil {
				err = os.Rename(draft, link)
			}
			rotated = rotated || was != ""
		}
	}
	if err != nil {
		return rotated, fmt.Errorf("write nginx's certificates: %w", err)
	}
	return rotated, nil
}

// sweep removes the keys and authorities that none of the configurations needs. A leftover costs only space.
func sweep(dir string, configs ...*config) {
	needed := map[string]bool{}
	for _, c := range configs {
		for name := range c.files {
			needed[name] = true
		}
		for name := range c.certificates {
			target, _ := os.Readlink(filepath.Join(dir, name))
			needed[name], needed[target] = true, true
		}
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if kind, _, _ := strings.Cut(entry.Name(), "-"); !needed[entry.Name()] && (kind == "host" || kind == "pair" || kind == "ca" || kind == "users") {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

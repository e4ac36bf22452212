package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const maxFileSize = 64 << 20

// content is a file's bytes, or why a file or folder could not be read.
type content struct {
	data, failure, remedy string
}

// scan is one look at the disk.
type scan struct {
	files map[string]content
	// folders are those in which a change can matter.
	folders []string
	// seen holds real paths, so that nothing is read twice and a loop of links ends.
	seen map[string]bool
}

func scanPaths(paths, skip []string) *scan {
	s := &scan{files: map[string]content{}, seen: map[string]bool{}}
	for _, path := range skip {
		s.firstVisit(path)
	}
	for _, path := range paths {
		path = filepath.Clean(path)
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			s.folder(path)
		} else {
			s.folders = append(s.folders, filepath.Dir(path))
			s.file(path)
		}
	}
	return s
}

func (s *scan) firstVisit(path string) bool {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	first := !s.seen[path]
	s.seen[path] = true
	return first
}

func (s *scan) folder(path string) {
	if !s.firstVisit(path) {
		return
	}
	s.folders = append(s.folders, path)
	entries, err := os.ReadDir(path)
	if err != nil {
		s.files[path] = unreadable(err)
	}
	for _, entry := range entries {
		if ignored(entry.Name()) {
			continue
		}
		child := filepath.Join(path, entry.Name())
		info, err := os.Stat(child) // Follows links, which a ConfigMap volume is made of.
		switch {
		case err == nil && info.IsDir():
			s.folder(child)
		case isManifest(entry.Name()) && (err != nil || info.Mode().IsRegular()):
			s.file(child)
		}
	}
}

func (s *scan) file(path string) {
	if !s.firstVisit(path) {
		return
	}
	file, err := os.Open(path)
	if err != nil {
		s.files[path] = unreadable(err)
		return
	}
	defer file.Close()
	s.files[path] = readContent(file)
}

func readContent(reader io.Reader) content {
	data, err := io.ReadAll(io.LimitReader(reader, maxFileSize+1))
	if err != nil {
		return unreadable(err)
	}
	if len(data) > maxFileSize {
		return content{failure: fmt.Sprintf("is larger than %d MiB", maxFileSize>>20), remedy: "split it, or move it away if it is not a manifest"}
	}
	return content{data: string(data)}
}

func unreadable(err error) content {
	if errors.Is(err, fs.ErrNotExist) {
		return content{failure: "does not exist, or links to something that does not", remedy: "put it back"}
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	return content{failure: "cannot be read: " + err.Error(), remedy: "check its owner and mode"}
}

// ignored matches hidden files, the ..data folders of a ConfigMap volume, and what editors and Git's merge tools leave behind.
func ignored(name string) bool {
	stem := strings.TrimSuffix(name, filepath.Ext(name))
	return strings.ContainsAny(name[:1], ".#~") || strings.HasSuffix(name, "~") || name == "lost+found" ||
		strings.EqualFold(stem, "kustomization") ||
		slices.ContainsFunc([]string{".bak", ".backup", ".orig", ".tmp"}, func(suffix string) bool {
			return strings.HasSuffix(name, suffix) || strings.HasSuffix(stem, suffix)
		}) ||
		slices.ContainsFunc([]string{"_BACKUP_", "_BASE_", "_LOCAL_", "_REMOTE_"}, func(mark string) bool {
			return strings.Contains(name, mark)
		})
}

func isManifest(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// hides reports whether path is under a folder that could not be read, and so may still be there.
func (s *scan) hides(path string) bool {
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		if s.files[parent].failure != "" {
			return true
		}
	}
	return false
}

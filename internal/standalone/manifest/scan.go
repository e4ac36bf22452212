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

// content is the result of reading one file.
type content struct {
	data string
	// failure and remedy are set, in place of data, if the file or folder could not be read.
	failure, remedy string
}

// scan is the result of reading all the paths once.
type scan struct {
	// files has each manifest, and each folder that could not be read, by path.
	files map[string]content
	// folders are the folders to watch for changes.
	folders []string
	// visited has the absolute paths seen so far, with links resolved. It keeps a file from being read twice, and ends a
	// loop of links.
	visited map[string]bool
}

// scanPaths reads each given file, and the manifests under each given folder. It ignores the files listed in skip.
func scanPaths(paths, skip []string) *scan {
	s := &scan{files: map[string]content{}, visited: map[string]bool{}}
	for _, path := range skip {
		s.markVisited(path)
	}
	for _, path := range paths {
		path = filepath.Clean(path)
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			s.scanFolder(path)
		} else {
			s.folders = append(s.folders, filepath.Dir(path))
			s.scanFile(path)
		}
	}
	return s
}

// markVisited records a path, and reports whether this is the first visit to the file or folder that it leads to.
func (s *scan) markVisited(path string) (isFirstVisit bool) {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	isFirstVisit = !s.visited[path]
	s.visited[path] = true
	return isFirstVisit
}

// scanFolder reads the manifests in a folder and in its subfolders.
func (s *scan) scanFolder(path string) {
	if !s.markVisited(path) {
		return
	}
	s.folders = append(s.folders, path)
	entries, err := os.ReadDir(path)
	if err != nil {
		s.files[path] = unreadable(err)
	}
	for _, entry := range entries {
		if isIgnored(entry.Name()) {
			continue
		}
		child := filepath.Join(path, entry.Name())
		info, err := os.Stat(child) // Stat follows links. The files of a ConfigMap volume are links.
		switch {
		case err == nil && info.IsDir():
			s.scanFolder(child)
		case isManifest(entry.Name()) && (err != nil || info.Mode().IsRegular()):
			// If Stat failed, as for a broken link, scanFile records the failure.
			s.scanFile(child)
		}
	}
}

func (s *scan) scanFile(path string) {
	if !s.markVisited(path) {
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

// readContent reads a file or a stream of at most maxFileSize bytes.
func readContent(reader io.Reader) content {
	data, err := io.ReadAll(io.LimitReader(reader, maxFileSize+1))
	if err != nil {
		return unreadable(err)
	}
	if len(data) > maxFileSize {
		return content{
			failure: fmt.Sprintf("is larger than %d MiB", maxFileSize>>20),
			remedy:  "split it, or move it away if it is not a manifest",
		}
	}
	return content{data: string(data)}
}

// unreadable turns the error of reading a file or a folder into a failure and its remedy.
func unreadable(err error) content {
	if errors.Is(err, fs.ErrNotExist) {
		return content{failure: "does not exist, or is a broken symbolic link", remedy: "restore the file"}
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err // The finding names the path already.
	}
	remedy := "repair it, or move it away"
	if errors.Is(err, fs.ErrPermission) {
		remedy = "check its owner and mode"
	}
	return content{failure: "cannot be read: " + err.Error(), remedy: remedy}
}

// isIgnored reports whether a scan skips a file or folder with this name.
func isIgnored(name string) bool {
	stem := strings.TrimSuffix(name, filepath.Ext(name))
	// The hidden names include the ..data folders of a ConfigMap volume.
	isHidden := strings.HasPrefix(name, ".")
	isFromEditor := strings.ContainsAny(name[:1], "#~") || strings.HasSuffix(name, "~")
	isBackup := slices.ContainsFunc([]string{".bak", ".backup", ".orig", ".tmp"}, func(suffix string) bool {
		return strings.HasSuffix(name, suffix) || strings.HasSuffix(stem, suffix)
	})
	isFromMergeTool := slices.ContainsFunc([]string{"_BACKUP_", "_BASE_", "_LOCAL_", "_REMOTE_"}, func(mark string) bool {
		return strings.Contains(name, mark)
	})
	isKustomization := strings.EqualFold(stem, "kustomization")
	return isHidden || isFromEditor || isBackup || isFromMergeTool || isKustomization || name == "lost+found"
}

func isManifest(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// isUnderUnreadableFolder reports whether a folder above a file could not be read. The scan did not find the file then,
// but the file may still exist.
func (s *scan) isUnderUnreadableFolder(path string) bool {
	for filepath.Dir(path) != path {
		path = filepath.Dir(path)
		if s.files[path].failure != "" {
			return true
		}
	}
	return false
}

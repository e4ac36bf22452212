package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file follows each file through its edits. A version is a file's content at one moment. A version is accepted
// once it has stayed unchanged for long enough, so that a half-written file is not served. If an accepted version is
// broken, its findings are reported and the objects of the last good version stay in use.

const (
	// settleTime is how long a file must stay unchanged before an edit is accepted.
	settleTime = 100 * time.Millisecond
	// partialSaveTime replaces settleTime for an edit that may be a save in progress. See mayBePartialSave.
	partialSaveTime = time.Second
)

// Stdin is the path that makes Load read standard input.
const Stdin = "-"

// fileVersion is the content of a file at one moment, and the result of parsing it. A nil version is a missing file.
type fileVersion struct {
	content
	objects  []Object
	findings []Finding
	// ok is false if the file could not be read or was refused.
	ok bool
}

// newVersion parses a file's content. If the file could not be read, the version has one finding that says why.
func (r *Reader) newVersion(path string, c content) *fileVersion {
	v := &fileVersion{content: c}
	if c.failure != "" {
		v.findings = []Finding{{At: Position{File: path}, Cause: c.failure, Remedy: c.remedy}}
	} else {
		v.objects, v.findings, v.ok = r.schemas.parseFile(path, []byte(c.data))
	}
	return v
}

// fileHistory has the versions of one file that a Reader remembers.
type fileHistory struct {
	// onDisk is the version that the last scan found.
	onDisk *fileVersion
	// accepted is the last version that stayed unchanged for long enough. It may be broken. A Set has its findings.
	accepted *fileVersion
	// lastGood is the last accepted version that was not broken. A Set has its objects.
	lastGood *fileVersion
	// acceptAt is when onDisk will be accepted. It is zero if no edit is waiting.
	acceptAt time.Time
	// revision counts the good versions that have been accepted.
	revision int
}

// accept makes the version on disk the one in use.
func (h *fileHistory) accept() {
	h.accepted = h.onDisk
	if h.accepted != nil && h.accepted.ok {
		h.lastGood = h.accepted
		h.revision++
	}
}

// recordEdit notes a new version on disk, and restarts the wait before it is accepted.
func (h *fileHistory) recordEdit(version *fileVersion, now time.Time) {
	h.onDisk = version
	h.acceptAt = now.Add(settleTime)
	if h.mayBePartialSave() {
		h.acceptAt = now.Add(partialSaveTime)
	}
}

// mayBePartialSave reports whether the version on disk looks like a save in progress. It does if the file is missing,
// is broken, is only the start of the last good version, or has lost an object.
func (h *fileHistory) mayBePartialSave() bool {
	if h.onDisk == nil || !h.onDisk.ok {
		return true
	}
	if h.lastGood == nil {
		return false
	}
	kept := map[objectref.Ref]bool{}
	for _, object := range h.onDisk.objects {
		kept[object.Key] = true
	}
	isCutShort := len(h.onDisk.data) < len(h.lastGood.data) && strings.HasPrefix(h.lastGood.data, h.onDisk.data)
	hasLostObject := slices.ContainsFunc(h.lastGood.objects, func(o Object) bool { return !kept[o.Key] })
	return isCutShort || hasLostObject
}

// Reader reads the same files and folders repeatedly, and remembers each file's last good version. It is not safe for
// concurrent use.
type Reader struct {
	paths, skip []string
	files       map[string]*fileHistory
	// folders are the folders to watch, as of the last scan.
	folders []string
	schemas schemas
	// lastPositions has the file and line of each object in the last Set.
	lastPositions map[objectref.Ref]Position
}

// Load reads files and folders once. The path Stdin makes it read stdin too. Load fails only if a path does not exist.
// Every other problem is a finding in the Set.
func Load(paths []string, stdin io.Reader) (*Set, error) {
	r, err := openReader(slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == Stdin }), nil)
	if err != nil {
		return nil, err
	}
	if slices.Contains(paths, Stdin) {
		const name = "<stdin>"
		r.files[name] = &fileHistory{onDisk: r.newVersion(name, readContent(stdin))}
		r.files[name].accept()
	}
	return r.Set(), nil
}

// NewReader reads files and folders whose edits will be followed. It ignores the files listed in skip.
// It refuses standard input and pipes, which can be read only once.
func NewReader(paths, skip []string) (*Reader, error) {
	for _, path := range paths {
		info, err := os.Stat(path)
		isSpecialFile := err == nil && !info.IsDir() && !info.Mode().IsRegular()
		if path == Stdin || isSpecialFile {
			return nil, fmt.Errorf("%s is a stream, whose edits cannot be followed; save it to a file and name that", path)
		}
	}
	return openReader(paths, skip)
}

// openReader returns a Reader that has read and accepted every file.
func openReader(paths, skip []string) (*Reader, error) {
	for _, path := range paths {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%q does not exist; name a manifest, or a folder of them", path)
		}
	}
	r := &Reader{paths: paths, skip: skip, files: map[string]*fileHistory{}, schemas: schemas{}}
	r.scanDisk(time.Time{})
	for _, h := range r.files {
		h.acceptAt = time.Time{} // The first version of a file does not wait.
		h.accept()
	}
	return r, nil
}

// Refresh scans the disk, and accepts the edits that have waited long enough. It reports whether Set may have changed.
// The second result is the time until the next edit can be accepted, or 0 if no edit is waiting.
func (r *Reader) Refresh(now time.Time) (changed bool, wait time.Duration) {
	r.scanDisk(now)
	for path, h := range r.files {
		if left := h.acceptAt.Sub(now); left > 0 {
			if wait == 0 || left < wait {
				wait = left
			}
			continue
		}
		if !h.acceptAt.IsZero() {
			changed = true
			h.acceptAt = time.Time{}
		}
		if h.onDisk == nil {
			delete(r.files, path)
		} else if h.onDisk != h.accepted {
			h.accept()
		}
	}
	return changed, wait
}

// scanDisk reads every file, and records an edit for each file that is new, changed or gone.
func (r *Reader) scanDisk(now time.Time) {
	scanned := scanPaths(r.paths, r.skip)
	r.folders = scanned.folders
	for path, found := range scanned.files {
		if r.files[path] == nil {
			r.files[path] = &fileHistory{}
		}
		h := r.files[path]
		switch {
		case h.onDisk != nil && h.onDisk.content == found:
			// The file has not changed.
		case h.accepted != nil && h.accepted.content == found:
			// The file is back to the version in use, which must not count as a new revision.
			h.recordEdit(h.accepted, now)
		default:
			h.recordEdit(r.newVersion(path, found), now)
		}
	}
	for path, h := range r.files {
		if _, exists := scanned.files[path]; !exists && h.onDisk != nil && !scanned.isUnderUnreadableFolder(path) {
			h.recordEdit(nil, now)
		}
	}
}

// Set returns the objects and the findings of all files.
//
// If two files define the same object, one definition is used and the other is reported. The file that was used in the
// last Set wins. If neither was used, the first file by name wins.
func (r *Reader) Set() *Set {
	set := &Set{}
	var all []Object
	for _, path := range slices.Sorted(maps.Keys(r.files)) {
		h := r.files[path]
		if h.accepted == nil {
			continue
		}
		set.Files = append(set.Files, File{Path: path, Revision: h.revision, Broken: !h.accepted.ok})
		set.Findings = append(set.Findings, h.accepted.findings...)
		if h.lastGood != nil {
			all = append(all, h.lastGood.objects...)
		}
	}
	winners := map[objectref.Ref]Position{}
	for _, object := range all {
		_, hasWinner := winners[object.Key]
		wasInUse := r.lastPositions[object.Key].File == object.At.File
		if !hasWinner || wasInUse {
			winners[object.Key] = object.At
		}
	}
	r.lastPositions = winners
	for _, object := range all {
		winner := winners[object.Key]
		if winner == object.At {
			set.Objects = append(set.Objects, object)
			continue
		}
		// While an edit of the winner's file is waiting, the object may only be moving from that file to this one.
		if r.files[winner.File].acceptAt.IsZero() {
			set.Findings = append(set.Findings, Finding{
				At:     object.At,
				Cause:  fmt.Sprintf("%s is already defined in %s, which is the one in use", object.Key, winner),
				Remedy: "remove or rename one",
			})
		}
	}
	return set
}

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

const (
	// settleTime is how long an edit must stand before it is taken.
	settleTime = 100 * time.Millisecond
	// doubtTime replaces it for an edit that looks like a save in progress: the
	// file is missing, broken, cut short or has lost an object.
	doubtTime = time.Second
)

// Stdin is the path that stands for standard input in Load.
const Stdin = "-"

// version is one state of a file. A nil version is a file that is not there.
type version struct {
	content
	objects  []Object
	findings []Finding
	ok       bool
}

func (r *Reader) newVersion(path string, c content) *version {
	v := &version{content: c}
	if c.failure != "" {
		v.findings = []Finding{{At: Position{File: path}, Cause: c.failure, Remedy: c.remedy}}
	} else {
		v.objects, v.findings, v.ok = r.schemas.parseFile(path, []byte(c.data))
	}
	return v
}

// history is what is known of one file.
type history struct {
	// seen is on disk, taken is the last version that stood long enough, and good the last such that could be read.
	seen, taken, good *version
	due               time.Time
	revision          int
}

func (h *history) take() {
	h.taken = h.seen
	if h.taken != nil && h.taken.ok {
		h.good = h.taken
		h.revision++
	}
}

func (h *history) inDoubt() bool {
	if h.seen == nil || !h.seen.ok {
		return true
	}
	if h.good == nil {
		return false
	}
	kept := map[objectref.Ref]bool{}
	for _, object := range h.seen.objects {
		kept[object.Key] = true
	}
	cutShort := len(h.seen.data) < len(h.good.data) && strings.HasPrefix(h.good.data, h.seen.data)
	return cutShort || slices.ContainsFunc(h.good.objects, func(o Object) bool { return !kept[o.Key] })
}

// Reader reads the same paths again and again, and remembers each file's last good version.
type Reader struct {
	paths, skip []string
	files       map[string]*history
	folders     []string
	schemas     schemas
	// owners holds where each object was last taken from.
	owners map[objectref.Ref]Position
}

// Load reads files and folders once. The error is for a path that does not exist.
func Load(paths []string, stdin io.Reader) (*Set, error) {
	r, err := open(slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == Stdin }), nil)
	if err != nil {
		return nil, err
	}
	if slices.Contains(paths, Stdin) {
		const name = "<stdin>"
		r.files[name] = &history{seen: r.newVersion(name, readContent(stdin))}
		r.files[name].take()
	}
	return r.Set(), nil
}

// NewReader reads files and folders that are to be followed, leaving out the files in skip.
func NewReader(paths, skip []string) (*Reader, error) {
	for _, path := range paths {
		if info, err := os.Stat(path); path == Stdin || err == nil && !info.IsDir() && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is a stream, whose edits cannot be followed; save it to a file and name that", path)
		}
	}
	return open(paths, skip)
}

func open(paths, skip []string) (*Reader, error) {
	for _, path := range paths {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%q does not exist; name a manifest, or a folder of them", path)
		}
	}
	r := &Reader{paths: paths, skip: skip, files: map[string]*history{}, schemas: schemas{}}
	r.look(time.Time{})
	for _, h := range r.files {
		h.due = time.Time{} // What is there at the start need not settle.
		h.take()
	}
	return r, nil
}

// Refresh looks at the disk. It reports whether Set has changed, and how long
// to wait for an edit that has yet to settle, or 0 if there is none.
func (r *Reader) Refresh(now time.Time) (changed bool, wait time.Duration) {
	r.look(now)
	for path, h := range r.files {
		if left := h.due.Sub(now); left > 0 {
			if wait == 0 || left < wait {
				wait = left
			}
			continue
		}
		if !h.due.IsZero() {
			changed, h.due = true, time.Time{}
		}
		if h.seen == nil {
			delete(r.files, path)
		} else if h.seen != h.taken {
			h.take()
		}
	}
	return changed, wait
}

func (r *Reader) look(now time.Time) {
	s := scanPaths(r.paths, r.skip)
	r.folders = s.folders
	note := func(h *history, v *version) {
		h.seen, h.due = v, now.Add(settleTime)
		if h.inDoubt() {
			h.due = now.Add(doubtTime)
		}
	}
	for path, c := range s.files {
		if r.files[path] == nil {
			r.files[path] = &history{}
		}
		switch h := r.files[path]; {
		case h.seen != nil && h.seen.content == c:
		case h.taken != nil && h.taken.content == c:
			note(h, h.taken)
		default:
			note(h, r.newVersion(path, c))
		}
	}
	for path, h := range r.files {
		if _, found := s.files[path]; !found && h.seen != nil && !s.hides(path) {
			note(h, nil)
		}
	}
}

// Set merges the files. Of two that define one object, the one that already did keeps it, else the first by name.
func (r *Reader) Set() *Set {
	set := &Set{}
	var all []Object
	for _, path := range slices.Sorted(maps.Keys(r.files)) {
		h := r.files[path]
		if h.taken == nil {
			continue
		}
		set.Files = append(set.Files, File{Path: path, Revision: h.revision, Broken: !h.taken.ok})
		set.Findings = append(set.Findings, h.taken.findings...)
		if h.good != nil {
			all = append(all, h.good.objects...)
		}
	}
	winners := map[objectref.Ref]Position{}
	for _, object := range all {
		if _, taken := winners[object.Key]; !taken || r.owners[object.Key].File == object.At.File {
			winners[object.Key] = object.At
		}
	}
	r.owners = winners
	for _, object := range all {
		winner := winners[object.Key]
		if winner == object.At {
			set.Objects = append(set.Objects, object)
		} else if r.files[winner.File].due.IsZero() { // Otherwise it may be moving from one file to the other.
			set.Findings = append(set.Findings, Finding{
				At:     object.At,
				Cause:  fmt.Sprintf("%s is already defined in %s, which is the one in use", object.Key, winner),
				Remedy: "remove or rename one",
			})
		}
	}
	return set
}

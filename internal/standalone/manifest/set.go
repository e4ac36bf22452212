package manifest

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// Position is a line in a file. Line is 0 if the position is the whole file.
type Position struct {
	File string
	Line int
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Object is one Kubernetes object, with the position of its first line. Callers must not change Value, because later
// Sets share it.
type Object struct {
	Key   objectref.Ref
	At    Position
	Value metav1.Object
	// OmitsNamespace is true if the object is in the namespace default only because its file names none.
	OmitsNamespace bool
}

// Finding is a problem or a notice about a file, for the file's author.
type Finding struct {
	At Position
	// Cause names the object and the value, and says what is wrong. Remedy says what to do, and may be empty.
	Cause, Remedy string
	// Notice is true if the finding is only information, and the file was not refused for it.
	Notice bool
}

// Message returns the cause and the remedy as one line.
func (f Finding) Message() string { return fault.Fault{Cause: f.Cause, Remedy: f.Remedy}.Message() }

// isProblem reports whether a finding is a problem and not a notice.
func isProblem(f Finding) bool { return !f.Notice }

func (f Finding) String() string { return f.At.String() + ": " + f.Message() }

// Set is the contents of all the files at one moment.
type Set struct {
	// Objects are sorted by file name, then by line.
	Objects  []Object
	Findings []Finding
	// Files lists every file, sorted by path. It also lists each folder that could not be read.
	Files []File
}

// File is the state of one file.
type File struct {
	Path string
	// Revision counts the good versions of the file that have been read. At 0, the file's objects are unknown.
	Revision int
	// Broken is true if the latest version was refused. The Set then has the objects of the last good version, if any.
	Broken bool
}

// All returns the set's objects of one type, such as *corev1.Service.
func All[T metav1.Object](set *Set) []T {
	var values []T
	for _, object := range set.Objects {
		if value, ok := object.Value.(T); ok {
			values = append(values, value)
		}
	}
	return values
}

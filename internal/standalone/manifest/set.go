// Package manifest reads Kubernetes manifests from files into typed objects,
// doing what an API server would: defaults are applied, and what it would
// refuse is refused, with the file and the line.
package manifest

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// Position is a place in a file. Line is 0 for the file as a whole.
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

// Object is one object and where it starts. Its value is shared, so it is only read.
type Object struct {
	Key   objectref.Ref
	At    Position
	Value metav1.Object
}

// Finding is something that a file's author must be told.
type Finding struct {
	At Position
	// Cause names the object and the value, and says what is wrong. Remedy says what to do, and may be empty.
	Cause, Remedy string
	// Notice means that nothing was refused.
	Notice bool
}

// Message is the cause and the remedy as one line.
func (f Finding) Message() string { return fault.Fault{Cause: f.Cause, Remedy: f.Remedy}.Message() }

func (f Finding) String() string { return f.At.String() + ": " + f.Message() }

// Set is what a group of files holds.
type Set struct {
	// Objects are in the order of their files' names, then of their lines.
	Objects  []Object
	Findings []Finding
	// Files lists every file, sorted.
	Files []File
}

// File is the state of one file.
type File struct {
	Path string
	// Revision counts the good versions read. At 0, what the file holds is unknown.
	Revision int
	// Broken means that the file was refused, so its objects are those of its last good version.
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

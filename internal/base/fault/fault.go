// Package fault describes what is wrong with a user's object.
// The planner, the translators and the providers create faults.
// The operator writes them to conditions and events, and the CLI prints them.
//
// Code may branch on a fault's Reason and on its other fields, but never on the text of Cause or Remedy.
package fault

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// Fault is one thing that is wrong with one object.
// Its methods return changed copies, so a fault can be cached and shared.
type Fault struct {
	// Object is the object that has the fault. It is zero in the plan, which stores each fault with its object.
	Object objectref.Ref
	// Part names the listener, port or annotation that has the fault.
	// It is set only where code must tell apart several faults with the same reason.
	Part string
	// Parent is the claim or Gateway that was serving Object when the fault arose, if there is one.
	Parent objectref.Ref

	// Reason is the CamelCase reason of an event or a condition. Users' programs match on it.
	Reason string
	// Cause names the bad value and says what is wrong with it.
	Cause string
	// Remedy says what the user should do. It may be empty.
	Remedy string

	// Closes is true if traffic is refused because of the fault.
	Closes bool
	// Waiting is true if the fault should clear by itself.
	Waiting bool
	// Other names another team's object that is involved in the fault. Cause mentions that object without its name,
	// because only admins may see the name.
	Other string
}

// New returns a fault with a reason and a formatted cause.
// If the format ends with a %w that wraps another fault, the new fault takes over the wrapped fault's remedy.
func New[R ~string](reason R, format string, values ...any) *Fault {
	err := fmt.Errorf(format, values...)
	f := &Fault{Reason: string(reason), Cause: err.Error()}
	inner, wraps := errors.AsType[*Fault](err)
	if !wraps {
		return f
	}
	if before, atEnd := strings.CutSuffix(f.Cause, inner.Message()); atEnd {
		f.Cause = strings.TrimSuffix(before+inner.Cause, ": ")
		f.Remedy = inner.Remedy
	}
	return f
}

// Waitingf returns a fault that should clear by itself.
func Waitingf(reason, format string, values ...any) *Fault {
	f := New(reason, format, values...)
	f.Waiting = true
	return f
}

// Errorf returns a fault with no reason. It is for code, such as a parser, that does not know which object it is
// reading. The caller adds the reason by wrapping the fault with New.
func Errorf(format string, values ...any) *Fault { return New("", format, values...) }

// Remedyf returns a fault that has only a remedy.
// The caller adds the reason and the cause by wrapping the fault with New.
func Remedyf(format string, values ...any) *Fault { return Fault{}.WithRemedy(format, values...) }

// WithRemedy returns a copy of the fault with a remedy. If the fault already has a remedy, the new one is appended.
func (f Fault) WithRemedy(format string, values ...any) *Fault {
	f.Remedy = join(f.Remedy, fmt.Sprintf(format, values...))
	return &f
}

// Closing returns a copy of the fault with Closes set.
func (f Fault) Closing() *Fault {
	f.Closes = true
	return &f
}

// InPart returns a copy of the fault that names the listener, port or annotation at fault.
func (f Fault) InPart(part string) *Fault {
	f.Part = part
	return &f
}

// OnObject returns a copy of the fault with Object and Parent set.
func (f Fault) OnObject(object, parent objectref.Ref) Fault {
	f.Object, f.Parent = object, parent
	return f
}

// separator comes between the cause and the remedy in a message.
const separator = "; "

// join puts the separator between two texts, unless one of them is empty.
func join(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + separator + second
}

// Message returns the cause and the remedy as one line, for an event or a condition.
func (f Fault) Message() string { return join(f.Cause, f.Remedy) }

// FromCondition rebuilds a fault from a stored condition, which has only one field of text.
// It splits the message at the first separator. If that separator is inside parentheses, the whole message becomes the cause.
func FromCondition(reason, message string) *Fault {
	cause, remedy, _ := strings.Cut(message, separator)
	inParentheses := strings.Count(remedy, "(") != strings.Count(remedy, ")")
	if cause == "" || remedy == "" || inParentheses {
		cause, remedy = message, ""
	}
	return &Fault{Reason: reason, Cause: cause, Remedy: remedy}
}

func (f *Fault) Error() string { return f.Message() }

// String returns the message for the owner of the parent claim or Gateway.
// The message starts with the name of the object at fault, unless that object is the parent itself.
func (f Fault) String() string {
	if f.Object == f.Parent {
		return f.Message()
	}
	return f.Object.String() + ": " + f.Message()
}

// ForAdmins returns the message together with the name of the other team's object, which tenants must not see.
func (f Fault) ForAdmins() string {
	if f.Other == "" {
		return f.Message()
	}
	return f.Message() + " (the other is " + f.Other + ")"
}

// Compare orders faults by object, parent, reason and message, and then by the remaining fields.
func Compare(a, b Fault) int {
	return cmp.Or(
		objectref.Compare(a.Object, b.Object), objectref.Compare(a.Parent, b.Parent),
		cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Message(), b.Message()),
		cmp.Compare(a.Part, b.Part), cmp.Compare(a.Other, b.Other),
		trueFirst(a.Closes, b.Closes), trueFirst(a.Waiting, b.Waiting),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

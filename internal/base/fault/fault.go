// Package fault describes what is wrong with an object, for its author.
// Code decides by a fault's reason and other fields. The cause and the remedy are only shown.
package fault

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// Fault is one thing that is wrong. Its methods return copies, so a fault can be cached and shared.
type Fault struct {
	// Object is the object at fault. It is zero while the fault is a field of that object's own state, as in the plan.
	Object objectref.Ref
	// Part names the listener, port or annotation at fault. It is set only where a reader must tell faults of one reason apart.
	Part string
	// Parent is the claim or Gateway under which the fault arose, if any.
	Parent objectref.Ref

	// Reason is CamelCase, for an event or a condition. Users' programs match on it.
	Reason string
	// Cause names the value and says what is wrong with it. Remedy says what to do, and may be empty.
	Cause, Remedy string

	// Closes says that traffic is refused because of the fault.
	Closes bool
	// Waiting says that the fault should pass with no one's help.
	Waiting bool
	// Other names another team's object, which Cause mentions without a name. Only admins may see it.
	Other string
}

// New makes a fault from its reason and its cause.
// If the format ends by wrapping another fault with %w, the new fault takes that one's remedy.
func New[R ~string](reason R, format string, values ...any) *Fault {
	err := fmt.Errorf(format, values...)
	f := &Fault{Reason: string(reason), Cause: err.Error()}
	inner, wraps := errors.AsType[*Fault](err)
	if !wraps {
		return f
	}
	if before, atEnd := strings.CutSuffix(f.Cause, inner.Message()); atEnd {
		f.Cause, f.Remedy = strings.TrimSuffix(before+inner.Cause, ": "), inner.Remedy
	}
	return f
}

// Waitingf makes a fault that should pass with no one's help.
func Waitingf(reason, format string, values ...any) *Fault {
	f := New(reason, format, values...)
	f.Waiting = true
	return f
}

// Errorf makes a fault with no reason, for code that does not know which object it reads. The caller wraps it with New.
func Errorf(format string, values ...any) *Fault { return New("", format, values...) }

// Remedyf is Errorf for a value whose cause the caller states.
func Remedyf(format string, values ...any) *Fault { return Fault{}.WithRemedy(format, values...) }

// WithRemedy says what to do about the fault, after any remedy that it has.
func (f Fault) WithRemedy(format string, values ...any) *Fault {
	f.Remedy = join(f.Remedy, fmt.Sprintf(format, values...))
	return &f
}

// Closing marks the fault as one for which traffic is refused.
func (f Fault) Closing() *Fault {
	f.Closes = true
	return &f
}

// In records which part of the object is at fault.
func (f Fault) In(part string) *Fault {
	f.Part = part
	return &f
}

// On addresses the fault to an object under a claim or Gateway.
func (f Fault) On(object, parent objectref.Ref) Fault {
	f.Object, f.Parent = object, parent
	return f
}

const separator = "; "

func join(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + separator + second
}

// Message is the cause and the remedy as one line, for an event or a condition.
func (f Fault) Message() string { return join(f.Cause, f.Remedy) }

// FromCondition undoes Message for a fault that another program has stored in a condition, which has only one field of text.
func FromCondition(reason, message string) *Fault {
	cause, remedy, _ := strings.Cut(message, separator)
	inBrackets := strings.Count(remedy, "(") != strings.Count(remedy, ")")
	if cause == "" || remedy == "" || inBrackets {
		cause, remedy = message, ""
	}
	return &Fault{Reason: reason, Cause: cause, Remedy: remedy}
}

func (f *Fault) Error() string { return f.Message() }

// String is the message as the parent's owner reads it. It names the object, unless that is the parent.
func (f Fault) String() string {
	if f.Object == f.Parent {
		return f.Message()
	}
	return f.Object.String() + ": " + f.Message()
}

// ForAdmins is the message with the name that tenants are not told.
func (f Fault) ForAdmins() string {
	if f.Other == "" {
		return f.Message()
	}
	return f.Message() + " (the other is " + f.Other + ")"
}

// Compare gives faults a stable order.
func Compare(a, b Fault) int {
	return cmp.Or(
		objectref.Compare(a.Object, b.Object), objectref.Compare(a.Parent, b.Parent),
		cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Message(), b.Message()),
	)
}

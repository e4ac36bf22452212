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
	// Section names the listener, if the fault is about one listener of a Gateway or ListenerSet.
	Section string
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
	// Missing is the Secret or ConfigMap that was not found, if that is the cause. A reader who may not list those cannot trust the fault.
	Missing objectref.Ref
	// Other names another team's object, which Cause mentions without a name. Only admins may see it.
	Other string
}

// New makes a fault from its reason and its cause.
func New[R ~string](reason R, format string, values ...any) *Fault {
	return &Fault{Reason: string(reason), Cause: fmt.Sprintf(format, values...)}
}

// Errorf makes a fault with no reason, for code that does not know which object it reads. The caller adds the reason with From.
func Errorf(format string, values ...any) *Fault { return New("", format, values...) }

// From gives an error a reason. If the error is or wraps a fault, the result keeps that fault's remedy and other fields.
func From[R ~string](reason R, err error) *Fault {
	var result Fault
	if inner, wraps := errors.AsType[*Fault](err); wraps {
		result = *inner
	}
	result.Reason, result.Cause = string(reason), strings.TrimSuffix(err.Error(), separator+result.Remedy)
	return &result
}

// WithRemedy says what to do about the fault.
func (f Fault) WithRemedy(format string, values ...any) *Fault {
	f.Remedy = fmt.Sprintf(format, values...)
	return &f
}

// Within puts a subject before the cause, as in "listener web: CAUSE".
func (f Fault) Within(format string, values ...any) *Fault {
	f.Cause = fmt.Sprintf(format, values...) + ": " + f.Cause
	return &f
}

// Closing marks the fault as one for which traffic is refused.
func (f Fault) Closing() *Fault {
	f.Closes = true
	return &f
}

// Lacking records the Secret or ConfigMap that was not found.
func (f Fault) Lacking(missing objectref.Ref) *Fault {
	f.Missing = missing
	return &f
}

// On addresses the fault to an object under a claim or Gateway.
func (f Fault) On(object, parent objectref.Ref) Fault {
	f.Object, f.Parent = object, parent
	return f
}

const separator = "; "

// Message is the cause and the remedy as one line, for an event or a condition.
func (f Fault) Message() string {
	if f.Remedy == "" {
		return f.Cause
	}
	return f.Cause + separator + f.Remedy
}

// FromCondition undoes Message for a fault that another program has stored in a condition, which has only one field of text.
func FromCondition(reason, message string) *Fault {
	cause, remedy, _ := strings.Cut(message, separator)
	if strings.Count(remedy, "(") != strings.Count(remedy, ")") {
		cause, remedy = message, "" // The separator was inside brackets.
	}
	return &Fault{Reason: reason, Cause: cause, Remedy: remedy}
}

func (f *Fault) Error() string { return f.Message() }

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

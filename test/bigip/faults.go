package bigip

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
)

// Kind is a kind of injected fault.
type Kind string

// These faults replace the reply to a management request.
const (
	Cut       Kind = "Cut"       // The connection closes with no reply.
	Hang      Kind = "Hang"      // No reply comes.
	Garbled   Kind = "Garbled"   // The reply is not HTTP.
	Gateway   Kind = "Gateway"   // The device's web server answers 502.
	Starting  Kind = "Starting"  // AS3 is not running yet, so the reply is 404.
	Busy      Kind = "Busy"      // Another change has AS3's lock, so the reply is 503.
	LoggedOut Kind = "LoggedOut" // All tokens expire, so the reply is 401.
	Redirect  Kind = "Redirect"  // The reply is 307.
	Rejected  Kind = "Rejected"  // The reply is 422, for an invalid declaration.
	Multi     Kind = "Multi"     // The reply is 207, with one success and one failure.
)

// These faults affect the running task, or the next task if none is running.
const (
	Slow      Kind = "Slow"   // The task takes more requests to finish.
	Locked    Kind = "Locked" // The task finds AS3 locked.
	Cancelled Kind = "Cancelled"
	Forgotten Kind = "Forgotten" // The device loses the task's record.
	Invalid   Kind = "Invalid"   // The declaration fails validation.
	Failed    Kind = "Failed"    // The declaration cannot be applied.
)

func taskKinds() []Kind { return []Kind{Slow, Locked, Cancelled, Forgotten, Invalid, Failed} }

// Kinds lists every kind of fault.
func Kinds() []Kind {
	return append([]Kind{Cut, Hang, Garbled, Gateway, Starting, Busy, LoggedOut, Redirect, Rejected, Multi}, taskKinds()...)
}

// Fault is a failure to inject once. Its reply includes every secret that the device knows, so that tests can detect a
// leak.
type Fault struct {
	Kind Kind
	// Step is the number of the management request at which the fault happens. The next request is 1.
	Step int
	// After lets the request, or the task, take effect first.
	After bool
	// Then, if set, is called at that step. It must not call the device.
	Then func()
}

// Inject replaces any fault that has not happened yet.
func (d *Device) Inject(fault Fault) {
	defer d.lock()()
	fault.Step += d.requests
	d.fault = fault
	d.taskFault = Fault{}
}

// InjectAlso is like Inject, but keeps the fault that the running task has.
func (d *Device) InjectAlso(fault Fault) {
	defer d.lock()()
	fault.Step += d.requests
	d.fault = fault
}

// SetOverloaded makes AS3's own calls to the device time out. AS3 then answers 404 to every request for a declaration,
// and still answers /info and /task from memory.
func (d *Device) SetOverloaded(overloaded bool) {
	defer d.lock()()
	d.overloaded = overloaded
}

// secrets returns the password, the tokens, the request's body and the saved declarations as one string.
func (d *Device) secrets(body []byte) string {
	return fmt.Sprintf("%s %s %s %s", d.password, slices.Collect(maps.Keys(d.tokens)), body,
		slices.Collect(maps.Values(d.stored)))
}

const lockMessage = "Configuration operation in progress on device, please try again in 2 minutes"

// faultReply returns the reply for a fault of the given kind.
func (d *Device) faultReply(kind Kind, body []byte) reply {
	leaked := d.secrets(body)
	switch kind {
	case Gateway:
		return reply{status: http.StatusBadGateway, text: "<html>Proxy Error " + leaked}
	case Starting:
		return errorReply(http.StatusNotFound, "Public URI path not registered "+leaked)
	case Busy:
		return errorReply(http.StatusServiceUnavailable, lockMessage+" "+leaked)
	case LoggedOut:
		for token := range d.tokens {
			d.tokens[token] = d.now()
		}
		return errorReply(http.StatusUnauthorized, "X-F5-Auth-Token does not exist. "+leaked)
	case Redirect:
		return reply{status: http.StatusTemporaryRedirect, text: leaked}
	case Rejected:
		return jsonReply(http.StatusUnprocessableEntity, invalidResult(leaked))
	case Multi:
		return jsonReply(http.StatusMultiStatus, record{
			Results: []result{{Code: http.StatusOK, Message: "success"}, failedResult("", leaked)},
		})
	}
	return reply{broken: kind, text: leaked}
}

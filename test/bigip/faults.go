package bigip

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
)

// Kind is what goes wrong.
type Kind string

// These take the place of a reply.
const (
	Cut       Kind = "Cut"
	Hang      Kind = "Hang"
	Garbled   Kind = "Garbled"
	Gateway   Kind = "Gateway"
	Starting  Kind = "Starting"
	Busy      Kind = "Busy"
	LoggedOut Kind = "LoggedOut"
	Redirect  Kind = "Redirect"
	Rejected  Kind = "Rejected"
	Multi     Kind = "Multi"
)

// These befall the task that is running, or else the next.
const (
	Slow      Kind = "Slow"
	Locked    Kind = "Locked"
	Cancelled Kind = "Cancelled"
	Forgotten Kind = "Forgotten"
	Invalid   Kind = "Invalid"
	Failed    Kind = "Failed"
)

func taskKinds() []Kind { return []Kind{Slow, Locked, Cancelled, Forgotten, Invalid, Failed} }

// Kinds lists them all.
func Kinds() []Kind {
	return append([]Kind{Cut, Hang, Garbled, Gateway, Starting, Busy, LoggedOut, Redirect, Rejected, Multi}, taskKinds()...)
}

// Fault happens once. Its reply repeats every secret that the device knows.
type Fault struct {
	Kind Kind
	// Step counts management requests from now. The next is 1.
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
	d.fault, d.doom = fault, Fault{}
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

func (d *Device) secrets(body []byte) string {
	return fmt.Sprintf("%s %s %s %s", d.password, slices.Collect(maps.Keys(d.tokens)), body, slices.Collect(maps.Values(d.stored)))
}

const lockMessage = "Configuration operation in progress on device, please try again in 2 minutes"

// spoil gives the reply of a fault.
func (d *Device) spoil(kind Kind, body []byte) reply {
	said := d.secrets(body)
	switch kind {
	case Gateway:
		return reply{status: http.StatusBadGateway, text: "<html>Proxy Error " + said}
	case Starting:
		return failure(http.StatusNotFound, "Public URI path not registered "+said)
	case Busy:
		return failure(http.StatusServiceUnavailable, lockMessage+" "+said)
	case LoggedOut:
		for token := range d.tokens {
			d.tokens[token] = d.now()
		}
		return failure(http.StatusUnauthorized, "X-F5-Auth-Token does not exist. "+said)
	case Redirect:
		return reply{status: http.StatusTemporaryRedirect, text: said}
	case Rejected:
		return encode(http.StatusUnprocessableEntity, invalid(said))
	case Multi:
		return encode(http.StatusMultiStatus, record{Results: []result{{Code: http.StatusOK, Message: "success"}, failed("", said)}})
	}
	return reply{broken: kind, text: said}
}

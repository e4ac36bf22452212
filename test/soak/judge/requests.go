package judge

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/berth-lb/berth/test/soak/schedule"
)

// Request is one exchange with a frontend that has been Ready.
type Request struct {
	Span
	Frontend schedule.Frontend
	Address  netip.Addr
	// Probes is the kind of change that the answer shows: Endpoints, Certificate, Route or BadRule.
	Probes schedule.Action
	// Redialed is set if a keep-alive client found its connection gone, and Lost says why.
	Redialed bool
	Lost     string
	Error    string
	Status   int
	// Tenant, Pod and Port are those of the backend that answered.
	Tenant, Pod string
	Port        int
	// CertificateOf and Serial describe the certificate, if the connection was new.
	CertificateOf, Serial string
}

// ObservedValue returns the value that the response shows for the probed kind of change, such as a pod's name or a
// serial number. The value may be empty. ok is false if the request failed.
func (r Request) ObservedValue() (value string, ok bool) {
	switch {
	case r.Error != "":
		return "", false
	case r.Status == http.StatusNotFound && (r.Probes == schedule.Route || r.Probes == schedule.BadRule):
		return schedule.Absent, true
	case r.Probes == schedule.BadRule:
		return schedule.Present, r.Status == http.StatusServiceUnavailable
	case r.Status != http.StatusOK || r.Tenant == "":
		return "", false
	case r.Probes == schedule.Route:
		return strconv.Itoa(r.Port), true
	case r.Probes == schedule.Certificate:
		return r.Serial, true
	default:
		return r.Pod, true
	}
}

// version is one value that a change gave to a subject.
type version struct {
	value   string
	written Span
	// served is when a response first showed the value. It is set only for changes made while there was no fault.
	served time.Time
}

// RecordChange records a change and the span of its write. For a Roll, the span lasts until the old proxies have gone.
func (j *Judge) RecordChange(change schedule.Change, written Span) {
	if change.Action == schedule.Roll {
		j.rolls[change.Frontend.String()] = append(j.rolls[change.Frontend.String()], Span{written.From, written.To.Add(Slack)})
	}
	j.versions[change.Subject()] = append(j.versions[change.Subject()], version{value: change.Value, written: written})
}

// RecordServed records that a response has shown a subject's latest change. From then on no fault excuses the previous
// value.
func (j *Judge) RecordServed(change schedule.Change, at time.Time) {
	versions := j.versions[change.Subject()]
	versions[len(versions)-1].served = at
}

// CheckRequest checks that a request succeeded, reached the right tenant, and was served with a current configuration.
func (j *Judge) CheckRequest(r Request) {
	subject := fmt.Sprintf("%s at %s (%s)", r.Frontend, r.Address, r.Probes)
	value, ok := r.ObservedValue()
	switch {
	case r.Tenant != "" && r.Tenant != r.Frontend.Tenant:
		j.RecordBreach(Isolation, r.From, subject, "pod %s/%s answered", r.Tenant, r.Pod)
	case r.CertificateOf != "" && r.CertificateOf != r.Frontend.Tenant:
		j.RecordBreach(Isolation, r.From, subject, "it served the certificate of %q", r.CertificateOf)
	case r.Probes == schedule.BadRule && r.Tenant != "":
		j.RecordBreach(Closed, r.From, subject, "pod %s/%s answered", r.Tenant, r.Pod)
	case !ok:
		j.recordDrop(r, subject,
			fmt.Sprintf("a request failed after %s: %s", r.To.Sub(r.From).Round(time.Millisecond), cmp.Or(r.Error, fmt.Sprint("status ", r.Status))))
	case r.Redialed && !slices.ContainsFunc(j.rolls[r.Frontend.String()], r.overlaps):
		// The connection was lost at some time before this request, perhaps when the previous request timed out.
		r.From = r.From.Add(-RequestTimeout)
		j.recordDrop(r, subject, "a connection in use was closed ("+r.Lost+")")
	}
	if !ok || value == "" {
		return
	}
	if current := j.allowedValues(schedule.Change{Action: r.Probes, Frontend: r.Frontend}, r.Span); !slices.Contains(current, value) {
		j.RecordBreach(ReadyIsTrue, r.From, subject, "it served %q, and should serve one of %q", value, current)
	}
}

// RequestTimeout is how long the clients wait for an answer.
const RequestTimeout = 5 * time.Second

// recordDrop records a failed request or a closed connection as a breach, unless a fault excuses it.
func (j *Judge) recordDrop(r Request, subject, evidence string) {
	switch faults := j.faultsIn(r.Span); {
	case j.isExcused(Fault.mayFail, r.Address, r.Span):
	case r.From.Before(j.lan[r.Address].ready.Add(time.Second)):
		j.RecordBreach(ReadyIsTrue, r.To, subject, "just after Ready, %s", evidence)
	case len(faults) > 0:
		j.RecordBreach(FaultCost, r.To, subject, "%s, outside the window of %q", evidence, faults)
	default:
		j.RecordBreach(NoDrop, r.To, subject, "with no fault, %s", evidence)
	}
}

// allowedValues lists the values that a subject may show during a span. A value is allowed from the start of its write
// until the deadline of the next value.
func (j *Judge) allowedValues(subject schedule.Change, span Span) []string {
	versions := append([]version{{value: schedule.Initial(subject.Action)}}, j.versions[subject.Subject()]...)
	var values []string
	for i := len(versions) - 1; i >= 0; i-- {
		if versions[i].written.From.After(span.To) {
			continue
		}
		values = append(values, versions[i].value)
		due := j.deadline(versions[i].written.To)
		if served := versions[i].served; !served.IsZero() {
			due = served.Add(maxProxyLag + Slack)
		}
		if due.Before(span.From) {
			break
		}
	}
	return values
}

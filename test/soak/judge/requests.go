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

// Request is one exchange with a site that has been Ready.
type Request struct {
	Span
	Site    schedule.Site
	Address netip.Addr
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

// Shows is the value of the probed subject that the answer shows, which may be none. It is not ok if the request failed.
func (r Request) Shows() (value string, ok bool) {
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

type version struct {
	value   string
	written Span
	// served is when it was first seen in calm, if it was looked for.
	served time.Time
}

// Changed notes a change, and how long its write took. For a Roll, that is until the old proxies had gone.
func (j *Judge) Changed(change schedule.Change, written Span) {
	if change.Action == schedule.Roll {
		j.rolls[change.Site.String()] = append(j.rolls[change.Site.String()], Span{written.From, written.To.Add(Slack)})
	}
	j.versions[change.Subject()] = append(j.versions[change.Subject()], version{value: change.Value, written: written})
}

// Served notes that the latest change of a subject has been seen. From then on no fault excuses the value before it.
func (j *Judge) Served(change schedule.Change, at time.Time) {
	versions := j.versions[change.Subject()]
	versions[len(versions)-1].served = at
}

// Request judges an exchange.
func (j *Judge) Request(r Request) {
	subject := fmt.Sprintf("%s at %s (%s)", r.Site, r.Address, r.Probes)
	value, ok := r.Shows()
	switch {
	case r.Tenant != "" && r.Tenant != r.Site.Tenant:
		j.Broke(Isolation, r.From, subject, "pod %s/%s answered", r.Tenant, r.Pod)
	case r.CertificateOf != "" && r.CertificateOf != r.Site.Tenant:
		j.Broke(Isolation, r.From, subject, "it served the certificate of %q", r.CertificateOf)
	case r.Probes == schedule.BadRule && r.Tenant != "":
		j.Broke(Closed, r.From, subject, "pod %s/%s answered", r.Tenant, r.Pod)
	case !ok:
		j.dropped(r, subject, fmt.Sprintf("a request failed after %s: %s", r.To.Sub(r.From).Round(time.Millisecond), cmp.Or(r.Error, fmt.Sprint("status ", r.Status))))
	case r.Redialed && !slices.ContainsFunc(j.rolls[r.Site.String()], r.overlaps):
		// The connection was lost some time before this request: it may be the one after a request that timed out.
		r.From = r.From.Add(-RequestTimeout)
		j.dropped(r, subject, "a connection in use was closed ("+r.Lost+")")
	}
	if !ok || value == "" {
		return
	}
	if current := j.current(schedule.Change{Action: r.Probes, Site: r.Site}, r.Span); !slices.Contains(current, value) {
		j.Broke(ReadyIsTrue, r.From, subject, "it served %q, and should serve one of %q", value, current)
	}
}

// RequestTimeout is how long the clients wait for an answer.
const RequestTimeout = 5 * time.Second

func (j *Judge) dropped(r Request, subject, evidence string) {
	switch faults := j.faultsIn(r.Span); {
	case j.excused(Fault.mayFail, r.Address, r.Span):
	case r.From.Before(j.lan[r.Address].ready.Add(time.Second)):
		j.Broke(ReadyIsTrue, r.To, subject, "just after Ready, %s", evidence)
	case len(faults) > 0:
		j.Broke(FaultCost, r.To, subject, "%s, outside the window of %q", evidence, faults)
	default:
		j.Broke(NoDrop, r.To, subject, "with no fault, %s", evidence)
	}
}

// current lists the values that a subject may show in a span: each from the start of its write until the next is due.
func (j *Judge) current(subject schedule.Change, span Span) []string {
	versions := append([]version{{value: schedule.Initial(subject.Action)}}, j.versions[subject.Subject()]...)
	var values []string
	for i := len(versions) - 1; i >= 0; i-- {
		if versions[i].written.From.After(span.To) {
			continue
		}
		values = append(values, versions[i].value)
		due := j.due(versions[i].written.To)
		if served := versions[i].served; !served.IsZero() {
			due = served.Add(takeUpdate + Slack)
		}
		if due.Before(span.From) {
			break
		}
	}
	return values
}

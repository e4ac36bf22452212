package gcp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"syscall"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// reaction is what a failure calls for.
type reaction int

const (
	giveUp reaction = iota
	// resend sends the same request again.
	resend
	// reread plans anew.
	reread
	// carryOn leaves the object as it is, and goes on to others.
	carryOn
)

var errIncompleteList = errors.New("the reply is not a complete list")

type failure struct {
	shown remoteapi.Error
	next  reaction
	// status is the reply's or the operation's, if there was one.
	status int
}

func (f *failure) Error() string { return f.shown.Message }

func fail(reason string, next reaction, doing, format string, values ...any) *failure {
	return &failure{shown: remoteapi.Error{Reason: reason, Message: "cannot " + doing + " in Google Cloud: " + fmt.Sprintf(format, values...)}, next: next}
}

// classify explains a call's error.
func classify(doing string, err error) *failure {
	var (
		reply      *googleapi.Error
		unverified *tls.CertificateVerificationError
		lookup     *net.DNSError
		errno      syscall.Errno
	)
	cause := "the connection failed"
	switch {
	case errors.As(err, &reply):
		item := append(reply.Errors, googleapi.ErrorItem{})[0]
		return refusal(doing, reply.Code, item.Reason, cmp.Or(reply.Message, item.Message))
	case errors.Is(err, errIncompleteList):
		return fail(remoteapi.ReasonUnreachable, resend, doing, "%v; if that lasts, check the class's gcp.endpoint and Google's status page", err)
	case errors.Is(err, errNoToken):
		return fail(remoteapi.ReasonCredentials, giveUp, doing, "the credentials get no access token; check that the service account and its key or workload identity are enabled, and that the clock is right")
	case errors.As(err, &unverified):
		return fail(remoteapi.ReasonCredentials, giveUp, doing, "the API's certificate cannot be verified; check the class's endpoint, and ca.crt in its Secret")
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return fail(remoteapi.ReasonUnreachable, giveUp, doing, "no answer came in time; check that the operator can reach the API")
	case errors.As(err, &lookup):
		cause = "the API's name does not resolve"
	case errors.As(err, &errno):
		cause = errno.Error()
	}
	return fail(remoteapi.ReasonUnreachable, resend, doing, "%s; check that the operator can reach the API", cause)
}

// outcome is a finished operation's error. Sending it again with its request ID would only give the same operation.
func outcome(doing string, op *compute.Operation) *failure {
	if op.Error == nil && op.HttpErrorStatusCode < http.StatusBadRequest {
		return nil
	}
	item := new(compute.OperationErrorErrors)
	if op.Error != nil && len(op.Error.Errors) > 0 {
		item = op.Error.Errors[0]
	}
	failed := refusal(doing, int(op.HttpErrorStatusCode), item.Code, item.Message)
	if failed.next == resend {
		failed.next = reread
	}
	return failed
}

// refusal reads both of Google's forms: a reply's camelCase reason, and an operation's UPPER_SNAKE code.
// Its text may quote what was sent, so only names of a known form are taken from it.
func refusal(doing string, status int, code, text string) (failed *failure) {
	is := func(part string) bool {
		return strings.Contains(strings.ToLower(strings.ReplaceAll(code, "_", "")), part)
	}
	named := func(pattern, otherwise string) string {
		if found := regexp.MustCompile(pattern).FindStringSubmatch(text); found != nil {
			return found[1]
		}
		return otherwise
	}
	switch {
	case status == http.StatusTooManyRequests || is("ratelimitexceeded") || is("rateexceeded"):
		failed = fail(remoteapi.ReasonBusy, resend, doing, "the API's rate limit is reached; if it lasts, raise the limit or the class's resyncSeconds")
	case is("quotaexceeded"):
		failed = fail(remoteapi.ReasonQuota, carryOn, doing, "%s is used up; raise it, or delete what is not needed", named(`^(Quota '[A-Z0-9_]{1,80}')`, "a quota"))
	case is("resourcenotready"):
		failed = fail(remoteapi.ReasonBusy, reread, doing, "an earlier change is still under way; wait for it")
	case is("resourceinuse"):
		failed = fail(remoteapi.ReasonConflict, reread, doing, "%s uses it; remove that reference", named(`being used by '(?:[^' ]*/)?([a-zA-Z]{1,40}/[-a-z0-9]{1,63})'`, "another resource"))
	case status == http.StatusPreconditionFailed && strings.Contains(text, "Constraint") && strings.Contains(text, "violated"):
		failed = fail(remoteapi.ReasonRefused, carryOn, doing, "the organisation's policy forbids it (%s); ask for an exception for the project", named(`(constraints/[\w.]{1,80})`, "a constraint"))
	case status == http.StatusPreconditionFailed || status == http.StatusConflict:
		failed = fail(remoteapi.ReasonBusy, reread, doing, "it was changed meanwhile; if that lasts, see that no other cluster has this clusterName")
	case status == http.StatusNotFound:
		failed = fail(remoteapi.ReasonRefused, reread, doing, "%s is not found; check the class's project, network and zone", named(`^The resource '(?:[^' ]*/)?([a-zA-Z]{1,40}/[-a-z0-9]{1,63})'`, "it, or something that it needs,"))
	case status == http.StatusUnauthorized:
		failed = fail(remoteapi.ReasonCredentials, resend, doing, "the access token is refused; check that the service account is enabled")
	case is("accessnotconfigured"):
		failed = fail(remoteapi.ReasonCredentials, giveUp, doing, "the Compute Engine API is off; enable it in the project")
	case status == http.StatusForbidden:
		failed = fail(remoteapi.ReasonCredentials, carryOn, doing, "the service account lacks %s; grant those in docs/gcp.md", named(`^Required '(compute\.\w{1,40}\.\w{1,40})'`, "a permission"))
	case status == http.StatusRequestEntityTooLarge:
		failed = fail(remoteapi.ReasonRefused, carryOn, doing, "it is too large; move some routes to another claim")
	case status >= http.StatusInternalServerError || is("internalerror"):
		failed = fail(remoteapi.ReasonUnreachable, resend, doing, "the API failed with status %d; wait for it to recover", status)
	default:
		failed = fail(remoteapi.ReasonRefused, carryOn, doing, "%s is refused with status %d; the project's audit log has the cause",
			named(`^Invalid value for field '(resource[\w.\[\]]{0,120})'`, "the request"), status)
	}
	failed.status = status
	return failed
}

package gcp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"regexp"
	"strings"
	"syscall"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/berth-lb/berth/internal/base/fault"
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
	shown fault.Fault
	next  reaction
	// status is the reply's or the operation's, if there was one.
	status int
}

func (f *failure) Error() string { return f.shown.Message() }

func fail(next reaction, doing string, cause *fault.Fault) *failure {
	return &failure{shown: *fault.New(cause.Reason, "cannot %s in Google Cloud: %w", doing, cause), next: next}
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
		return fail(resend, doing, fault.New(remoteapi.ReasonUnreachable, "%w", err).
			WithRemedy("if that lasts, check the class's gcp.endpoint and Google's status page"))
	case errors.Is(err, errNoToken):
		return fail(giveUp, doing, fault.New(remoteapi.ReasonCredentials, "the credentials get no access token").
			WithRemedy("check that the service account and its key or workload identity are enabled, and that the clock is right"))
	case errors.As(err, &unverified):
		return fail(giveUp, doing, fault.New(remoteapi.ReasonCredentials, "the API's certificate cannot be verified").
			WithRemedy("check the class's endpoint, and ca.crt in its Secret"))
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return fail(giveUp, doing, fault.New(remoteapi.ReasonUnreachable, "no answer came in time").WithRemedy("check that the operator can reach the API"))
	case errors.As(err, &lookup):
		cause = "the API's name does not resolve"
	case errors.As(err, &errno):
		cause = errno.Error()
	}
	return fail(resend, doing, fault.New(remoteapi.ReasonUnreachable, "%s", cause).WithRemedy("check that the operator can reach the API"))
}

// outcome is a finished operation's error. Sending it again with its request ID would only give the same operation.
func outcome(doing string, op *compute.Operation) error {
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
		failed = fail(resend, doing, fault.New(remoteapi.ReasonBusy, "the API's rate limit is reached").
			WithRemedy("if it lasts, raise the limit or the class's resyncSeconds"))
	case is("quotaexceeded"):
		failed = fail(carryOn, doing, fault.New(remoteapi.ReasonQuota, "%s is used up", named(`^(Quota '[A-Z0-9_]{1,80}')`, "a quota")).
			WithRemedy("raise it, or delete what is not needed"))
	case is("resourcenotready"):
		failed = fail(reread, doing, fault.New(remoteapi.ReasonBusy, "an earlier change is still under way").WithRemedy("wait for it"))
	case is("resourceinuse"):
		failed = fail(reread, doing, fault.New(remoteapi.ReasonConflict, "%s uses it",
			named(`being used by '(?:[^' ]*/)?([a-zA-Z]{1,40}/[-a-z0-9]{1,63})'`, "another resource")).WithRemedy("remove that reference"))
	case status == http.StatusPreconditionFailed && strings.Contains(text, "Constraint") && strings.Contains(text, "violated"):
		failed = fail(carryOn, doing, fault.New(remoteapi.ReasonRefused, "the organisation's policy forbids it (%s)",
			named(`(constraints/[\w.]{1,80})`, "a constraint")).WithRemedy("ask for an exception for the project"))
	case status == http.StatusPreconditionFailed || status == http.StatusConflict:
		failed = fail(reread, doing, fault.New(remoteapi.ReasonBusy, "it was changed meanwhile").
			WithRemedy("if that lasts, see that no other cluster has this clusterName"))
	case status == http.StatusNotFound:
		failed = fail(reread, doing, fault.New(remoteapi.ReasonRefused, "%s is not found",
			named(`^The resource '(?:[^' ]*/)?([a-zA-Z]{1,40}/[-a-z0-9]{1,63})'`, "it, or something that it needs,")).
			WithRemedy("check the class's project, network and zone"))
	case status == http.StatusUnauthorized:
		failed = fail(resend, doing, fault.New(remoteapi.ReasonCredentials, "the access token is refused").WithRemedy("check that the service account is enabled"))
	case is("accessnotconfigured"):
		failed = fail(giveUp, doing, fault.New(remoteapi.ReasonCredentials, "the Compute Engine API is off").WithRemedy("enable it in the project"))
	case status == http.StatusForbidden:
		failed = fail(carryOn, doing, fault.New(remoteapi.ReasonCredentials, "the service account lacks %s",
			named(`^Required '(compute\.\w{1,40}\.\w{1,40})'`, "a permission")).WithRemedy("grant those in docs/reference/gcp.md"))
	case status == http.StatusRequestEntityTooLarge:
		failed = fail(carryOn, doing, fault.New(remoteapi.ReasonRefused, "it is too large").WithRemedy("move some routes to another claim"))
	case status >= http.StatusInternalServerError || is("internalerror"):
		failed = fail(resend, doing, fault.New(remoteapi.ReasonUnreachable, "the API failed with status %d", status).WithRemedy("wait for it to recover"))
	default:
		failed = fail(carryOn, doing, fault.New(remoteapi.ReasonRefused, "%s is refused with status %d",
			named(`^Invalid value for field '(resource[\w.\[\]]{0,120})'`, "the request"), status).WithRemedy("the project's audit log has the cause"))
	}
	failed.status = status
	return failed
}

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

// reaction is what the driver does after a failure.
type reaction int

const (
	// giveUp ends the Sync or Remove.
	giveUp reaction = iota
	// resend sends the same request again.
	resend
	// replan reads the project again and makes a new plan.
	replan
	// skipResource leaves the resource as it is, and continues with the other resources.
	skipResource
)

var errIncompleteList = errors.New("the reply is not a complete list")

// failure is a classified error from the API.
type failure struct {
	// fault is what the driver's caller gets.
	fault    fault.Fault
	reaction reaction
	// status is the HTTP status of the reply or the operation, or zero if there was none.
	status int
}

func (f *failure) Error() string { return f.fault.Message() }

// newFailure returns a failure whose message is "cannot ACTION in Google Cloud: CAUSE".
func newFailure(next reaction, action string, cause *fault.Fault) *failure {
	return &failure{fault: *fault.New(cause.Reason, "cannot %s in Google Cloud: %w", action, cause), reaction: next}
}

// classify turns the error of an API call into a failure. action says what the call was for, as in "list the urlMaps".
func classify(action string, err error) *failure {
	var (
		reply      *googleapi.Error
		unverified *tls.CertificateVerificationError
		lookup     *net.DNSError
		errno      syscall.Errno
	)
	cause := "the connection failed"
	switch {
	case errors.As(err, &reply):
		item := append(reply.Errors, googleapi.ErrorItem{})[0] // The first error, or an empty one.
		return classifyAPIError(action, reply.Code, item.Reason, cmp.Or(reply.Message, item.Message))
	case errors.Is(err, errIncompleteList):
		return newFailure(resend, action, fault.New(remoteapi.ReasonUnreachable, "%w", err).
			WithRemedy("if that lasts, check the class's gcp.endpoint and Google's status page"))
	case errors.Is(err, errNoToken):
		return newFailure(giveUp, action, fault.New(remoteapi.ReasonCredentials, "Google gave no access token for the credentials").
			WithRemedy("check that the service account and its key or workload identity are enabled, and that the clock is right"))
	case errors.As(err, &unverified):
		return newFailure(giveUp, action, fault.New(remoteapi.ReasonCredentials, "the API's certificate cannot be verified").
			WithRemedy("check the class's endpoint, and ca.crt in its Secret"))
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return newFailure(giveUp, action, fault.New(remoteapi.ReasonUnreachable, "no answer came in time").
			WithRemedy("check that the operator can reach the API"))
	case errors.As(err, &lookup):
		cause = "the API's name does not resolve"
	case errors.As(err, &errno):
		cause = errno.Error()
	}
	return newFailure(resend, action, fault.New(remoteapi.ReasonUnreachable, "%s", cause).
		WithRemedy("check that the operator can reach the API"))
}

// operationError returns the failure of a finished operation, or nil if it succeeded. An operation is Google's record
// of a write that runs in the background. The reaction is never resend, since a request with the same ID would only
// return the same operation.
func operationError(action string, op *compute.Operation) error {
	if op.Error == nil && op.HttpErrorStatusCode < http.StatusBadRequest {
		return nil
	}
	item := new(compute.OperationErrorErrors)
	if op.Error != nil && len(op.Error.Errors) > 0 {
		item = op.Error.Errors[0]
	}
	failed := classifyAPIError(action, int(op.HttpErrorStatusCode), item.Code, item.Message)
	if failed.reaction == resend {
		failed.reaction = replan
	}
	return failed
}

// classifyAPIError turns an error that Google reported into a failure. code is a reply's camelCase reason or an
// operation's UPPER_SNAKE code. Google's text may quote secrets that were sent, so only names of a known form are
// copied from it.
func classifyAPIError(action string, status int, code, text string) (failed *failure) {
	codeHas := func(part string) bool {
		return strings.Contains(strings.ToLower(strings.ReplaceAll(code, "_", "")), part)
	}
	extract := func(pattern, fallback string) string {
		if found := regexp.MustCompile(pattern).FindStringSubmatch(text); found != nil {
			return found[1]
		}
		return fallback
	}
	switch {
	case status == http.StatusTooManyRequests || codeHas("ratelimitexceeded") || codeHas("rateexceeded"):
		failed = newFailure(resend, action, fault.New(remoteapi.ReasonBusy, "the API's rate limit is reached").
			WithRemedy("if it lasts, raise the limit or the class's resyncSeconds"))
	case codeHas("quotaexceeded"):
		failed = newFailure(skipResource, action,
			fault.New(remoteapi.ReasonQuota, "%s is used up", extract(`^(Quota '[A-Z0-9_]{1,80}')`, "a quota")).
				WithRemedy("raise the quota, or delete resources that are not needed"))
	case codeHas("resourcenotready"):
		failed = newFailure(replan, action, fault.New(remoteapi.ReasonBusy, "an earlier change is still under way").
			WithRemedy("Berth will try again"))
	case codeHas("resourceinuse"):
		failed = newFailure(replan, action, fault.New(remoteapi.ReasonConflict, "%s still uses that resource",
			extract(`being used by '(?:[^' ]*/)?([a-zA-Z]{1,40}/[-a-z0-9]{1,63})'`, "another resource")).
			WithRemedy("remove that reference"))
	case status == http.StatusPreconditionFailed && strings.Contains(text, "Constraint") && strings.Contains(text, "violated"):
		failed = newFailure(skipResource, action, fault.New(remoteapi.ReasonRefused, "the organisation's policy forbids it (%s)",
			extract(`(constraints/[\w.]{1,80})`, "a constraint")).WithRemedy("ask for an exception for the project"))
	case status == http.StatusPreconditionFailed || status == http.StatusConflict:
		failed = newFailure(replan, action, fault.New(remoteapi.ReasonBusy, "something else changed the resource at the same time").
			WithRemedy("if that lasts, check that no other cluster has this clusterName"))
	case status == http.StatusNotFound:
		failed = newFailure(replan, action, fault.New(remoteapi.ReasonRefused, "%s is not found",
			extract(`^The resource '(?:[^' ]*/)?([a-zA-Z]{1,40}/[-a-z0-9]{1,63})'`, "the resource, or one that it refers to,")).
			WithRemedy("check the class's project, network and zone"))
	case status == http.StatusUnauthorized:
		failed = newFailure(resend, action, fault.New(remoteapi.ReasonCredentials, "the access token is refused").
			WithRemedy("check that the service account is enabled"))
	case codeHas("accessnotconfigured"):
		failed = newFailure(giveUp, action, fault.New(remoteapi.ReasonCredentials, "the Compute Engine API is disabled").
			WithRemedy("enable it in the project"))
	case status == http.StatusForbidden:
		failed = newFailure(skipResource, action, fault.New(remoteapi.ReasonCredentials, "the service account lacks %s",
			extract(`^Required '(compute\.\w{1,40}\.\w{1,40})'`, "a permission")).
			WithRemedy("grant the permissions listed in docs/reference/gcp.md"))
	case status == http.StatusRequestEntityTooLarge:
		failed = newFailure(skipResource, action, fault.New(remoteapi.ReasonRefused, "the request is too large").
			WithRemedy("move some routes to another claim"))
	case status >= http.StatusInternalServerError || codeHas("internalerror"):
		failed = newFailure(resend, action, fault.New(remoteapi.ReasonUnreachable, "the API failed with status %d", status).
			WithRemedy("wait for the API to recover"))
	default:
		failed = newFailure(skipResource, action, fault.New(remoteapi.ReasonRefused, "%s is refused with status %d",
			extract(`^Invalid value for field '(resource[\w.\[\]]{0,120})'`, "the request"), status).
			WithRemedy("the project's audit log has the cause"))
	}
	failed.status = status
	return failed
}

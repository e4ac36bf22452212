package f5

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// The faults in this file never quote the device's text. They use the text only to choose one of Berth's own messages.
// It may repeat a secret in any encoding or name another team's objects, and no filter would catch all of that.

// errorf returns a fault whose cause starts with "the BIG-IP at URL".
func (c *client) errorf(reason, format string, values ...any) *fault.Fault {
	return fault.New(reason, "the BIG-IP at %s %s", c.base, fmt.Sprintf(format, values...))
}

// busyFault returns a transient fault with the reason ProviderBusy.
func (c *client) busyFault(format string, values ...any) *fault.Fault {
	return c.errorf(remoteapi.ReasonBusy, format, values...).WithRemedy("Berth will try again")
}

// connectionFault explains a request that got no complete reply.
func (c *client) connectionFault(err error) error {
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		return c.errorf(remoteapi.ReasonCredentials, "has a certificate that cannot be verified").
			WithRemedy("put the CA in ca.crt of the class's Secret, and check that the certificate is current and names the host of f5.url")
	}
	cause := "the connection failed"
	if _, isDNS := errors.AsType[*net.DNSError](err); isDNS {
		cause = "its name does not resolve"
	} else if netErr, isNet := errors.AsType[net.Error](err); isNet && netErr.Timeout() {
		cause = "it did not answer in time"
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		cause = "it refused the connection"
	}
	return c.errorf(remoteapi.ReasonUnreachable, "cannot be reached: %s", cause).
		WithRemedy("check the class's f5.url, and the route from the operator")
}

// replyFault explains a reply whose status or body the caller did not expect.
func (c *client) replyFault(got reply) error {
	switch {
	case got.status == http.StatusServiceUnavailable, got.status == http.StatusTooManyRequests:
		return c.busyFault("is busy or starting (HTTP %d)", got.status)
	case got.status == http.StatusNotFound:
		return c.errorf(remoteapi.ReasonUnreachable, "has no AS3 running (HTTP 404)").
			WithRemedy("unless the BIG-IP is still starting, install AS3 3.%d or later", schemaMinor)
	case got.status >= http.StatusMultipleChoices && got.status < http.StatusBadRequest:
		return c.errorf(remoteapi.ReasonRefused, "answered with a redirect (HTTP %d), which Berth does not follow", got.status).
			WithRemedy("set f5.url to the management interface itself")
	}
	return c.errorf(remoteapi.ReasonUnreachable, "gave an answer that is not AS3's (HTTP %d)", got.status).
		WithRemedy("if it lasts, check f5.url and the device's restjavad and restnoded services")
}

// declarationFault explains why AS3 did not apply a declaration. It names the item and F5's error number, if the
// device's text has them.
func (c *client) declarationFault(t tenant, content application, failed outcome) error {
	deviceText := strings.Join(append(failed.Errors, failed.Message, string(failed.Response)), "\n")
	contains := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(deviceText, phrase) })
	}
	subject := "tenant " + t.name
	for _, name := range slices.Sorted(maps.Keys(content)) {
		if contains("/" + applicationName + "/" + name) {
			subject = name + " of tenant " + t.name
		}
	}
	// F5's error numbers look like "01070734:3:": eight hexadecimal digits, and then a severity.
	if number := regexp.MustCompile(`\b01[0-9a-f]{6}:[0-7]:`).FindString(deviceText); number != "" {
		subject += " (error " + number[:8] + ")"
	}
	const seeLog = "the device's /var/log/restnoded/restnoded.log has the cause"
	switch {
	case contains("conflicts with bigip node"):
		return c.errorf(remoteapi.ReasonConflict, "refused %s: a pool member's address is already an LTM node in another partition", subject).
			WithRemedy("move that LTM node to /Common")
	case contains("illegally shares", "already exists"):
		return c.errorf(remoteapi.ReasonConflict,
			"refused %s: the load balancer's address or a pool member's address is in use in another partition", subject).
			WithRemedy("free the address in that partition, or take it out of the AddressPool")
	case len(failed.Errors) > 0 && strings.HasPrefix(failed.Errors[0], "/schemaVersion"):
		return c.errorf(remoteapi.ReasonRefused, "has an AS3 version that is too old").WithRemedy("install AS3 3.%d or later", schemaMinor)
	case len(failed.Errors) > 0:
		return c.errorf(remoteapi.ReasonRefused, "found %s invalid", subject).
			WithRemedy("check that the BIG-IP has AS3 3.%d or later; %s", schemaMinor, seeLog)
	case failed.Code >= http.StatusInternalServerError:
		return c.errorf(remoteapi.ReasonUnreachable, "failed while applying %s (code %d)", subject, failed.Code).
			WithRemedy("Berth will try again; %s", seeLog)
	}
	return c.errorf(remoteapi.ReasonRefused, "could not apply %s (code %d)", subject, failed.Code).
		WithRemedy("%s, and `berth dry-run` shows what was sent", seeLog)
}

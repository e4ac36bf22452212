package explain

import (
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/routing/message"
)

// Query is a request to explain, as the user wrote it on the command line. A team's CLI sends it to the operator.
type Query struct {
	URL    string `json:"url"`
	Method string `json:"method"`
	// Headers are written as "NAME: VALUE".
	Headers []string `json:"headers,omitempty"`
	// From is the client's address, or empty.
	From string `json:"from,omitempty"`
	// Claim is NAMESPACE/NAME or gateway/NAMESPACE/NAME, or empty for every load balancer that would get the request.
	Claim string `json:"claim,omitempty"`
}

// Request parses the query.
func (q Query) Request() (request Request, err error) {
	var host string
	var header message.Header
	for _, text := range q.Headers {
		name, value, found := strings.Cut(text, ":")
		value = strings.TrimSpace(value)
		switch isHost := strings.EqualFold(name, "Host"); {
		case !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return request, fmt.Errorf("--header %q is not a header; write one such as 'Accept: text/html'", text)
		case isHost && (value == "" || host != ""):
			return request, fmt.Errorf("--header %q: a request has one host; write 'Host: shop.example.com' once", text)
		case isHost:
			host = value
		default:
			header.Add(name, value)
		}
	}
	request, err = ParseRequest(q.URL, host)
	if err != nil {
		return request, err
	}
	request, err = request.WithMethodAndHeader(q.Method, header)
	if err != nil || q.From == "" {
		return request, err
	}
	client, err := netip.ParseAddr(q.From)
	if err != nil {
		return request, fmt.Errorf("--from %q is not an address; write one such as 10.20.0.7", q.From)
	}
	request.Client = client.Unmap().WithZone("")
	return request, nil
}

// Explain parses the query, and explains its request.
func (q Query) Explain(in Input) (Report, error) {
	request, err := q.Request()
	if err != nil {
		return Report{}, err
	}
	var only *plan.Claim
	if q.Claim != "" {
		only = in.FindClaim(q.Claim)
		if only == nil && in.Team != nil {
			return Report{}, fmt.Errorf("no claim %q serves namespace %s; see `berth status` for those that do", q.Claim, in.Team.Namespace)
		}
		if only == nil {
			return Report{}, fmt.Errorf("there is no claim %q; write --claim NAMESPACE/NAME, or gateway/NAMESPACE/NAME", q.Claim)
		}
	}
	return Explain(in, request, only), nil
}

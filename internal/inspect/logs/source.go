package logs

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// SourceOf returns the Ingress or route that a line of a proxy's log is about. It returns the zero value for any other line.
func SourceOf(line []byte) objectref.Ref {
	var fields struct {
		Source objectref.Ref `json:"source"`
	}
	if json.Unmarshal(line, &fields) != nil {
		return objectref.Ref{}
	}
	return fields.Source
}

// ParseRoute parses KIND/NAME, as kubectl writes it, into a reference to an Ingress or a route in a namespace.
func ParseRoute(text, namespace string) (objectref.Ref, error) {
	kind, name, _ := strings.Cut(text, "/")
	for _, known := range []string{
		objectref.Ingress, objectref.HTTPRoute, objectref.GRPCRoute, objectref.TLSRoute, objectref.TCPRoute, objectref.UDPRoute,
	} {
		if strings.EqualFold(kind, known) && name != "" {
			return objectref.Ref{Kind: known, Namespace: namespace, Name: name}, nil
		}
	}
	return objectref.Ref{}, fmt.Errorf("%q names no route; write one such as ingress/store or httproute/store", text)
}

package migrate

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// stream is one entry of the controller's ConfigMap of TCP or UDP ports.
type stream struct {
	port        int32
	service     types.NamespacedName
	servicePort berthv1.ServicePort
	// acceptsProxy and sendsProxy say whether the PROXY protocol is used from clients and to the backend.
	acceptsProxy, sendsProxy bool
}

// parseStream parses one entry. The key is a port, and the value is NAMESPACE/SERVICE:PORT[:PROXY[:PROXY]]. Either
// PROXY may be empty.
func parseStream(key, value string) (stream, error) {
	var s stream
	var valid bool
	s.port, valid = parsePort(key)
	if !valid {
		return s, errors.New("the entry's key is not a port; write a number from 1 to 65535")
	}
	fields := strings.Split(strings.TrimSpace(value), ":")
	if len(fields) < 2 || len(fields) > 4 {
		return s, errors.New("the entry is malformed; write NAMESPACE/SERVICE:PORT, optionally followed by :PROXY or :PROXY:PROXY")
	}
	s.service, valid = ParseName(fields[0])
	if !valid || len(validation.IsDNS1123Label(s.service.Name)) > 0 {
		return s, fmt.Errorf("%.60q names no Service; write NAMESPACE/SERVICE", fields[0])
	}
	s.servicePort.Number, valid = parsePort(fields[1])
	if !valid {
		s.servicePort.Name = fields[1]
		isAllDigits := strings.Trim(fields[1], "0123456789") == ""
		if isAllDigits || len(validation.IsDNS1123Label(fields[1])) > 0 {
			return s, fmt.Errorf("%.60q is not a port; write the number or name of a port of the Service", fields[1])
		}
	}
	flags := []*bool{&s.acceptsProxy, &s.sendsProxy}
	for i, field := range fields[2:] {
		*flags[i] = strings.EqualFold(field, "PROXY")
		if !*flags[i] && field != "" {
			return s, fmt.Errorf("%.60q follows the port; write PROXY or nothing", field)
		}
	}
	return s, nil
}

func parsePort(text string) (int32, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, false
	}
	return int32(port), true
}

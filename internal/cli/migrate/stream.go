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

// stream is one entry of the controller's TCP or UDP map.
type stream struct {
	port                     int32
	service                  types.NamespacedName
	servicePort              berthv1.ServicePort
	acceptsProxy, sendsProxy bool
}

// parseStream reads PORT and NAMESPACE/SERVICE:PORT[:PROXY[:PROXY]], in which either PROXY may be empty.
func parseStream(key, value string) (stream, error) {
	var s stream
	var valid bool
	if s.port, valid = parsePort(key); !valid {
		return s, errors.New("its key is not a port; write one from 1 to 65535")
	}
	fields := strings.Split(strings.TrimSpace(value), ":")
	if len(fields) < 2 || len(fields) > 4 {
		return s, errors.New("write NAMESPACE/SERVICE:PORT, and at most :PROXY:PROXY after it")
	}
	if s.service, valid = ParseName(fields[0]); !valid || len(validation.IsDNS1123Label(s.service.Name)) > 0 {
		return s, fmt.Errorf("%.60q names no Service; write NAMESPACE/SERVICE", fields[0])
	}
	if s.servicePort.Number, valid = parsePort(fields[1]); !valid {
		if s.servicePort.Name = fields[1]; len(validation.IsDNS1123Label(fields[1])) > 0 || strings.Trim(fields[1], "0123456789") == "" {
			return s, fmt.Errorf("%.60q is not a port; write the number or name of one of the Service's", fields[1])
		}
	}
	flags := []*bool{&s.acceptsProxy, &s.sendsProxy}
	for i, field := range fields[2:] {
		if *flags[i] = strings.EqualFold(field, "PROXY"); !*flags[i] && field != "" {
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

package bigip

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
)

const maxPath = 195

type object map[string]json.RawMessage

// text is a member that is a string, or else empty.
func (o object) text(key string) (value string) {
	_ = json.Unmarshal(o[key], &value)
	return value
}

// children are the members that are not the given properties.
func (o object) children(properties ...string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(o)), func(key string) bool {
		return key == "class" || key == "label" || key == "remark" || slices.Contains(properties, key)
	})
}

func parseClass(text []byte, class string) (parsed object, err error) {
	if json.Unmarshal(text, &parsed) != nil || parsed.text("class") != class {
		return nil, fmt.Errorf("should be of class %s, or is not modelled", class)
	}
	return parsed, nil
}

// strict decodes over the defaults that are in place, and refuses a property that is not modelled.
func strict[T any](text []byte, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("not modelled: %w", err)
	}
	return nil
}

// partition is a tenant as the device runs it.
type partition struct {
	virtuals []*virtual
	pools    []*pool
	// nodes says of each member's address whether it is in /Common.
	nodes   map[netip.Addr]bool
	drifted bool
}

func (d *Device) unwrap(body []byte) (declaration object, group string, err error) {
	if _, err := parseClass(body, "AS3"); err == nil {
		wrapper := struct {
			Class, Action, SyncToGroup string
			Persist                    bool
			Declaration                json.RawMessage
		}{Action: "deploy"}
		if err := errors.Join(d.schema.check("AS3", body), strict(body, &wrapper)); err != nil {
			return nil, "", err
		}
		if wrapper.Action != "deploy" {
			return nil, "", errors.New("/action: not modelled")
		}
		body, group = wrapper.Declaration, wrapper.SyncToGroup
	}
	if declaration, err = parseClass(body, "ADC"); err != nil {
		return nil, "", err
	}
	return declaration, group, d.schema.check("ADC", body)
}

// deploy validates every tenant, and then applies each or leaves it as it was. It gives at least one result.
func (d *Device) deploy(named []string, body []byte) []result {
	declaration, group, err := d.unwrap(body)
	if err != nil {
		return []result{invalid(err.Error(), named...)}
	}
	wanted := map[string]*partition{}
	if declaration.text("updateMode") == "complete" {
		for name := range d.stored {
			wanted[name] = nil
		}
	}
	for _, name := range declaration.children("schemaVersion", "updateMode", "id") {
		if named == nil || slices.Contains(named, name) {
			if wanted[name], err = parseTenant(name, declaration[name]); err != nil {
				return []result{invalid(err.Error(), name)}
			}
		}
	}
	var results []result
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		before, outcome := d.live[name], result{Code: http.StatusOK, Message: "success", Tenant: []byte(encode(0, name).text)}
		if before == nil && wanted[name] == nil || before != nil && !before.drifted && bytes.Equal(d.stored[name], declaration[name]) {
			outcome.Message = "no change"
		} else if err := d.replace(name, wanted[name]); err != nil {
			outcome = failed(name, errors.Join(err, d.replace(name, before)).Error())
		} else {
			d.synced[group]++
			if d.stored[name] = declaration[name]; wanted[name] == nil {
				delete(d.stored, name)
			}
		}
		results = append(results, outcome)
	}
	if results == nil {
		return []result{{Code: http.StatusOK, Message: "no change"}}
	}
	return results
}

func (d *Device) replace(name string, next *partition) error {
	delete(d.live, name)
	if next == nil {
		return d.program()
	}
	for otherName, other := range d.live {
		for address, shared := range next.nodes {
			if theirs, found := other.nodes[address]; found && (!shared || !theirs) {
				return fmt.Errorf("pool member static address %s conflicts with bigip node /%s/%s", address, otherName, address)
			}
		}
		for _, ours := range next.virtuals {
			if slices.ContainsFunc(other.virtuals, func(theirs *virtual) bool { return theirs.at.Addr() == ours.at.Addr() }) {
				return fmt.Errorf("0107176c:3: Invalid Virtual Address, the IP address %s already exists", ours.at.Addr())
			}
		}
	}
	for i, ours := range next.virtuals {
		if slices.ContainsFunc(next.virtuals[:i], func(earlier *virtual) bool { return earlier.at == ours.at }) {
			return fmt.Errorf("01070333:3: Virtual Server %s illegally shares destination address, source address, service port, ip-protocol, and vlan", ours.at)
		}
	}
	d.live[name] = next
	return d.program()
}

// parseTenant gives nil for a tenant with no application, which is a removal.
func parseTenant(name string, text []byte) (*partition, error) {
	tenant, err := parseClass(text, "Tenant")
	if err != nil {
		return nil, fmt.Errorf("/%s: %w", name, err)
	}
	names := tenant.children("constants")
	if len(names) == 0 {
		return nil, nil
	}
	made, wellFormed := &partition{nodes: map[netip.Addr]bool{}}, regexp.MustCompile(`^(/[A-Za-z][0-9A-Za-z_.-]*){3}$`)
	for _, appName := range names {
		items, err := parseClass(tenant[appName], "Application")
		if err != nil {
			return nil, fmt.Errorf("/%s/%s: %w", name, appName, err)
		}
		app := application{items: items, partition: made, pools: map[string]*pool{}}
		for _, item := range items.children() {
			path := "/" + name + "/" + appName + "/" + item
			if len(path) > maxPath || !wellFormed.MatchString(path) {
				return nil, fmt.Errorf("%s: the path is malformed, or exceeds the %d character limit", path, maxPath)
			}
			if err := app.add(item); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	return made, nil
}

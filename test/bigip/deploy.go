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

// maxPath is AS3's limit on the length of /tenant/application/item.
const maxPath = 195

// object is a JSON object whose members are not yet decoded.
type object map[string]json.RawMessage

// text returns the member with the given key, or "" if it is missing or not a string.
func (o object) text(key string) (value string) {
	_ = json.Unmarshal(o[key], &value)
	return value
}

// children returns the sorted names of the nested objects: all members except class, label, remark and the given
// properties.
func (o object) children(properties ...string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(o)), func(key string) bool {
		return key == "class" || key == "label" || key == "remark" || slices.Contains(properties, key)
	})
}

// parseClass decodes a JSON object, and fails unless the object has the given class.
func parseClass(text []byte, class string) (parsed object, err error) {
	if json.Unmarshal(text, &parsed) != nil || parsed.text("class") != class {
		return nil, fmt.Errorf("should be of class %s, or is not modelled", class)
	}
	return parsed, nil
}

// decodeStrict decodes JSON over the defaults that are already in into. It fails on a property that is not modelled.
func decodeStrict[T any](text []byte, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("not modelled: %w", err)
	}
	return nil
}

// partition is a tenant as the device runs it.
type partition struct {
	virtuals []*virtualServer
	pools    []*pool
	// nodes has the address of each pool member. The value is true if the node is shared, which puts it in /Common.
	nodes   map[netip.Addr]bool
	drifted bool
}

// unwrap validates a request's body and returns its declaration. A body of class AS3 wraps the declaration, and may
// name a device group to copy it to.
func (d *Device) unwrap(body []byte) (declaration object, group string, err error) {
	if _, err := parseClass(body, "AS3"); err == nil {
		wrapper := struct {
			Class, Action, SyncToGroup string
			Persist                    bool
			Declaration                json.RawMessage
		}{Action: "deploy"}
		if err := errors.Join(d.schema.check("AS3", body), decodeStrict(body, &wrapper)); err != nil {
			return nil, "", err
		}
		if wrapper.Action != "deploy" {
			return nil, "", errors.New("/action: not modelled")
		}
		body, group = wrapper.Declaration, wrapper.SyncToGroup
	}
	declaration, err = parseClass(body, "ADC")
	if err != nil {
		return nil, "", err
	}
	return declaration, group, d.schema.check("ADC", body)
}

// deploy applies a declaration, or only the named tenants of it. It first validates every tenant. Then it applies each
// tenant wholly or not at all. It returns at least one result.
func (d *Device) deploy(named []string, body []byte) []result {
	declaration, group, err := d.unwrap(body)
	if err != nil {
		return []result{invalidResult(err.Error(), named...)}
	}
	wanted := map[string]*partition{}
	if declaration.text("updateMode") == "complete" {
		for name := range d.stored {
			wanted[name] = nil
		}
	}
	for _, name := range declaration.children("schemaVersion", "updateMode", "id") {
		if named == nil || slices.Contains(named, name) {
			wanted[name], err = parseTenant(name, declaration[name])
			if err != nil {
				return []result{invalidResult(err.Error(), name)}
			}
		}
	}
	var results []result
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		before := d.live[name]
		outcome := result{Code: http.StatusOK, Message: "success", Tenant: []byte(jsonReply(0, name).text)}
		staysAbsent := before == nil && wanted[name] == nil
		unchanged := before != nil && !before.drifted && bytes.Equal(d.stored[name], declaration[name])
		if staysAbsent || unchanged {
			outcome.Message = "no change"
		} else if err := d.replace(name, wanted[name]); err != nil {
			outcome = failedResult(name, errors.Join(err, d.replace(name, before)).Error())
		} else {
			d.synced[group]++
			d.stored[name] = declaration[name]
			if wanted[name] == nil {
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

// replace makes next the running configuration of a tenant, or removes the tenant if next is nil. It fails if an
// address conflicts with another. The caller must then restore the old configuration.
func (d *Device) replace(name string, next *partition) error {
	delete(d.live, name)
	if next == nil {
		return d.syncDataPlane()
	}
	for otherName, other := range d.live {
		for address, shared := range next.nodes {
			if theirs, found := other.nodes[address]; found && (!shared || !theirs) {
				return fmt.Errorf("pool member static address %s conflicts with bigip node /%s/%s", address, otherName, address)
			}
		}
		for _, ours := range next.virtuals {
			if slices.ContainsFunc(other.virtuals, func(theirs *virtualServer) bool { return theirs.at.Addr() == ours.at.Addr() }) {
				return fmt.Errorf("0107176c:3: Invalid Virtual Address, the IP address %s already exists", ours.at.Addr())
			}
		}
	}
	for i, ours := range next.virtuals {
		if slices.ContainsFunc(next.virtuals[:i], func(earlier *virtualServer) bool { return earlier.at == ours.at }) {
			return fmt.Errorf("01070333:3: Virtual Server %s illegally shares destination address, "+
				"source address, service port, ip-protocol, and vlan", ours.at)
		}
	}
	d.live[name] = next
	return d.syncDataPlane()
}

// parseTenant returns the partition that a tenant declares. It returns nil for a tenant with no application, which
// means a removal.
func parseTenant(name string, text []byte) (*partition, error) {
	tenant, err := parseClass(text, "Tenant")
	if err != nil {
		return nil, fmt.Errorf("/%s: %w", name, err)
	}
	names := tenant.children("constants")
	if len(names) == 0 {
		return nil, nil
	}
	parsed := &partition{nodes: map[netip.Addr]bool{}}
	wellFormed := regexp.MustCompile(`^(/[A-Za-z][0-9A-Za-z_.-]*){3}$`)
	for _, appName := range names {
		items, err := parseClass(tenant[appName], "Application")
		if err != nil {
			return nil, fmt.Errorf("/%s/%s: %w", name, appName, err)
		}
		app := application{items: items, partition: parsed, pools: map[string]*pool{}}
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
	return parsed, nil
}

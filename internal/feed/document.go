package feed

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/internal/routing"
)

// Document is state cut into entries that change one at a time. It is never changed once shared.
type Document map[string]json.RawMessage

// Digest identifies a document by its content, so that an acknowledgement means the same to every replica.
func (d Document) Digest() string {
	sum := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(d)) {
		_, _ = fmt.Fprintf(sum, "%d:%s%d:", len(key), key, len(d[key]))
		sum.Write(d[key])
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

func (d Document) deltaFrom(earlier Document) update {
	delta := update{Set: Document{}}
	for key, value := range d {
		if !bytes.Equal(earlier[key], value) {
			delta.Set[key] = value
		}
	}
	for key := range earlier {
		if _, kept := d[key]; !kept {
			delta.Delete = append(delta.Delete, key)
		}
	}
	return delta
}

func (d Document) with(u update) Document {
	next := Document{}
	if !u.Snapshot {
		maps.Copy(next, d)
	}
	maps.Copy(next, u.Set)
	for _, key := range u.Delete {
		delete(next, key)
	}
	return next
}

// Put adds entries, each under a prefix and its name.
func Put[T any](d Document, prefix string, entries map[string]T) error {
	for name, entry := range entries {
		encoded, err := json.Marshal(entry)
		if err != nil {
			return fmt.Errorf("encode %s%s: %w", prefix, name, err)
		}
		d[prefix+name] = encoded
	}
	return nil
}

// Get reads the entries under a prefix.
func Get[T any](d Document, prefix string) (map[string]T, error) {
	entries := map[string]T{}
	for key, encoded := range d {
		if name, found := strings.CutPrefix(key, prefix); found {
			var entry T
			if err := json.Unmarshal(encoded, &entry); err != nil {
				return nil, fmt.Errorf("decode %s: %w", key, err)
			}
			entries[name] = entry
		}
	}
	return entries, nil
}

// EncodeTable makes a proxy's document.
func EncodeTable(table *routing.Table) (Document, error) {
	d := Document{}
	plain, hosted := map[string]routing.Route{}, map[string]routing.Route{}
	// A proxy that knows no virtual hosts would serve their routes to anyone, so those have keys that it ignores.
	for name, route := range table.Routes {
		if route.VirtualHost == "" {
			plain[name] = route
		} else {
			hosted[name] = route
		}
	}
	return d, errors.Join(
		Put(d, "frontend", map[string]routing.Frontend{"": table.Frontend}),
		Put(d, "route/", plain),
		Put(d, "virtual-host/", table.VirtualHosts),
		Put(d, "virtual-route/", hosted),
		Put(d, "backend/", table.Backends),
		Put(d, "certificate/", table.Certificates),
	)
}

// DecodeTable reads a proxy's document.
func DecodeTable(d Document) (*routing.Table, error) {
	frontend, frontendErr := Get[routing.Frontend](d, "frontend")
	routes, routesErr := Get[routing.Route](d, "route/")
	backends, backendsErr := Get[routing.Backend](d, "backend/")
	certificates, certificatesErr := Get[routing.Certificate](d, "certificate/")
	hosts, hostsErr := Get[routing.VirtualHost](d, "virtual-host/")
	hosted, hostedErr := Get[routing.Route](d, "virtual-route/")
	if err := errors.Join(frontendErr, routesErr, backendsErr, certificatesErr, hostsErr, hostedErr); err != nil {
		return nil, err
	}
	table := &routing.Table{Frontend: frontend[""], Routes: routes, Backends: backends, Certificates: certificates}
	maps.Copy(table.Routes, hosted)
	if len(hosts) > 0 {
		table.VirtualHosts = hosts
	}
	return table, nil
}

// EncodeConfig makes the speakers' document.
func EncodeConfig(config lan.Config) (Document, error) {
	addresses := map[string]lan.Address{}
	for ip, address := range config.Addresses {
		addresses[ip.String()] = address
	}
	d := Document{}
	return d, errors.Join(
		Put(d, "cluster", map[string]lan.Cluster{"": config.Cluster}),
		Put(d, "node/", config.Nodes),
		Put(d, "address/", addresses),
	)
}

// DecodeConfig reads the speakers' document.
func DecodeConfig(d Document) (lan.Config, error) {
	cluster, clusterErr := Get[lan.Cluster](d, "cluster")
	nodes, nodesErr := Get[lan.Node](d, "node/")
	addresses, addressesErr := Get[lan.Address](d, "address/")
	if err := errors.Join(clusterErr, nodesErr, addressesErr); err != nil {
		return lan.Config{}, err
	}
	config := lan.Config{Cluster: cluster[""], Nodes: nodes, Addresses: map[netip.Addr]lan.Address{}}
	for text, address := range addresses {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			return lan.Config{}, fmt.Errorf("decode address/%s: %w", text, err)
		}
		config.Addresses[ip] = address
	}
	return config, nil
}

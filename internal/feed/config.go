package feed

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// The speakers' document has one entry "cluster", one entry "node/NAME" for each node, and one entry "address/IP" for
// each address. An Edition is one version of that document.

// EncodeConfig turns the speakers' config into a document.
func EncodeConfig(config speakerapi.Config) (*Edition, error) {
	addresses := map[string]speakerapi.Address{}
	for ip, address := range config.Addresses {
		addresses[ip.String()] = address
	}
	edition := &Edition{}
	return edition, errors.Join(
		encode(edition, "cluster", config.Cluster, true), // True means that the entry is present. False would delete it.
		encodeAll(edition, "node/", config.Nodes),
		encodeAll(edition, "address/", addresses),
	)
}

// DecodeConfig turns the speakers' document back into their config.
func DecodeConfig(edition *Edition) (speakerapi.Config, error) {
	cluster, clusterErr := DecodeEntries[speakerapi.Cluster](edition, "cluster")
	nodes, nodesErr := DecodeEntries[speakerapi.Node](edition, "node/")
	addresses, addressesErr := DecodeEntries[speakerapi.Address](edition, "address/")
	if err := errors.Join(clusterErr, nodesErr, addressesErr); err != nil {
		return speakerapi.Config{}, err
	}
	// DecodeEntries removes the prefix from each key. The prefix "cluster" is the whole key, which leaves "".
	config := speakerapi.Config{Cluster: cluster[""], Nodes: nodes, Addresses: map[netip.Addr]speakerapi.Address{}}
	for text, address := range addresses {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			return speakerapi.Config{}, fmt.Errorf("decode address/%s: %w", text, err)
		}
		config.Addresses[ip] = address
	}
	return config, nil
}

package feed

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// EncodeConfig makes the speakers' document.
func EncodeConfig(config speakerapi.Config) (Document, error) {
	addresses := map[string]speakerapi.Address{}
	for ip, address := range config.Addresses {
		addresses[ip.String()] = address
	}
	d := Document{}
	return d, errors.Join(
		Put(d, "cluster", map[string]speakerapi.Cluster{"": config.Cluster}),
		Put(d, "node/", config.Nodes),
		Put(d, "address/", addresses),
	)
}

// DecodeConfig reads the speakers' document.
func DecodeConfig(d Document) (speakerapi.Config, error) {
	cluster, clusterErr := Get[speakerapi.Cluster](d, "cluster")
	nodes, nodesErr := Get[speakerapi.Node](d, "node/")
	addresses, addressesErr := Get[speakerapi.Address](d, "address/")
	if err := errors.Join(clusterErr, nodesErr, addressesErr); err != nil {
		return speakerapi.Config{}, err
	}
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

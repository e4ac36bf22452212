package feed

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/berth-lb/berth/internal/lan"
)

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

package host

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// Read returns the settings of the network namespace that it runs in. It needs no privilege.
func Read() (speakerapi.Host, error) {
	links, linkErr := netlink.LinkList()
	addresses, addressErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
	routes, routeErr := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err := errors.Join(linkErr, addressErr, routeErr); err != nil {
		return speakerapi.Host{}, fmt.Errorf("list interfaces and routes: %w", err)
	}
	var host speakerapi.Host
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
		host.IPVS = host.IPVS || link.Attrs().Name == "kube-ipvs0"
	}
	// A file that cannot be read counts as empty. That gives StrictARP and no name servers, which are harmless.
	arpIgnore, _ := os.ReadFile("/proc/sys/net/ipv4/conf/all/arp_ignore")
	host.StrictARP = strings.TrimSpace(string(arpIgnore)) != "0"
	resolvConf, _ := os.ReadFile("/etc/resolv.conf")
	host.DNS = nameServers(string(resolvConf))
	for _, address := range addresses {
		prefix := prefixOf(address.IPNet)
		expires := address.Flags&unix.IFA_F_PERMANENT == 0
		// An IPv6 address with a subnet comes from SLAAC. It expires too, but the node gets the same address again.
		mayChange := prefix.Addr().Is4() || prefix.IsSingleIP()
		// Leased lists the IPs that the node may lose, such as those from DHCP.
		if prefix.IsValid() && expires && mayChange {
			host.Leased = append(host.Leased, prefix.Addr())
		}
	}
	for _, route := range routes {
		to := prefixOf(route.Dst)
		via, _ := netipx.FromStdIP(route.Gw)
		isOrdinary := route.Type == unix.RTN_UNICAST && to.IsValid() && !to.Addr().IsLinkLocalUnicast()
		isToOnePod := to.IsSingleIP() && !via.IsValid()
		if isOrdinary && !isToOnePod {
			host.Routes = append(host.Routes, speakerapi.Route{To: to, Via: via, Interface: names[route.LinkIndex]})
		}
	}
	slices.SortFunc(host.Leased, netip.Addr.Compare)
	// The widest routes come first, so that maxRoutes cuts off the narrowest.
	slices.SortFunc(host.Routes, func(x, y speakerapi.Route) int {
		return cmp.Or(
			cmp.Compare(x.To.Bits(), y.To.Bits()),
			x.To.Addr().Compare(y.To.Addr()),
			x.Via.Compare(y.Via),
			cmp.Compare(x.Interface, y.Interface),
		)
	})
	host.Routes = host.Routes[:min(len(host.Routes), maxRoutes)]
	return host, nil
}

func prefixOf(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.Prefix{}
	}
	prefix, _ := netipx.FromStdIPNet(network)
	return prefix
}

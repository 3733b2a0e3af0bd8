package sshtarget

import (
	"context"
	"net"
	"net/netip"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// directly dials with AddressFamily, BindAddress and BindInterface.
func (s *settings) directly(addr string) dialFunc {
	network := "tcp" + map[string]string{"inet": "4", "inet6": "6"}[s.get("addressfamily")]
	return func(ctx context.Context) (conn net.Conn, err error) {
		sources, err := s.sources(ctx)
		for _, source := range sources {
			conn, err = (&net.Dialer{LocalAddr: source}).DialContext(ctx, network, addr)
			if err == nil {
				break
			}
		}
		return conn, err
	}
}

// sources lists the local addresses to try. A nil one leaves the choice to the system.
func (s *settings) sources(ctx context.Context) ([]net.Addr, error) {
	var addresses []netip.Addr
	switch address, name := s.get("bindaddress"), s.get("bindinterface"); {
	case address != "":
		var err error
		if addresses, err = net.DefaultResolver.LookupNetIP(ctx, "ip", address); err != nil {
			return nil, errs.Errorf("BindAddress: %w", err)
		}
	case name != "":
		if link, err := net.InterfaceByName(name); err == nil {
			addresses = addressesOf(*link)
		}
		if len(addresses) == 0 {
			return nil, errs.Errorf("BindInterface %s is not up, or has no address", name)
		}
	default:
		return []net.Addr{nil}, nil
	}
	var sources []net.Addr
	for _, address := range addresses {
		sources = append(sources, net.TCPAddrFromAddrPort(netip.AddrPortFrom(address.Unmap(), 0)))
	}
	return sources, nil
}

// addressesOf gives none for an interface that is down.
func addressesOf(link net.Interface) []netip.Addr {
	var addresses []netip.Addr
	networks, _ := link.Addrs()
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil && link.Flags&net.FlagUp != 0 {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}

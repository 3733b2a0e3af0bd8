package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http/httptest"
	"time"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
	"github.com/gpudev-go/gpudev/internal/ssh/tunnel"
	"github.com/gpudev-go/gpudev/internal/testkit/relay"
)

// link is a way to the one sshd, named as in the tables.
type link string

const (
	near      link = "no delay"
	far       link = "40 ms"
	narrow    link = "40 ms, 100 Mbit/s"
	tunnelled link = "40 ms, tunnel"

	roundTrip     = 40 * time.Millisecond
	bitsPerSecond = 100_000_000
)

type links struct {
	Addrs       map[link]string
	Certificate []byte // the tunnel's
}

// serveLinks runs in a process of its own, which every contender pays for alike.
func serveLinks(sshd string) (links, error) {
	server := httptest.NewUnstartedServer(osdctest.Tunnel(context.Background(), sshd))
	server.Listener = batching{server.Listener}
	server.StartTLS()
	served := links{Addrs: map[link]string{near: sshd}, Certificate: server.Certificate().Raw}
	for name, way := range map[link]struct {
		to   string
		rate int64
	}{far: {to: sshd}, narrow: {sshd, bitsPerSecond}, tunnelled: {to: server.Listener.Addr().String()}} {
		r, err := relay.Listen(way.to, relay.Config{RoundTrip: roundTrip, BitsPerSecond: way.rate})
		if err != nil {
			return links{}, err
		}
		served.Addrs[name] = r.Addr
	}
	return served, nil
}

// batching spares the tunnel's server system calls, since it shares the client's cores.
type batching struct{ net.Listener }

func (l batching) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return tunnel.NewBatched(conn), nil
}

// tunnelProvider rents out the sshd behind the tunnel, which Connect cannot dial.
func (r *rig) tunnelProvider() (gpudev.Provider, error) {
	certificate, err := x509.ParseCertificate(r.links.Certificate)
	if err != nil {
		return gpudev.Provider{}, err
	}
	dialer := tunnel.Dialer{TLS: &tls.Config{RootCAs: x509.NewCertPool()}}
	dialer.TLS.RootCAs.AddCert(certificate)
	access := r.server.Access(r.links.Addrs[tunnelled])
	access.Dial = func(ctx context.Context) (net.Conn, error) {
		return dialer.Dial(ctx, "wss://"+access.Addr+"/tunnel/pod")
	}
	open := func(provider.Env) (provider.Driver, error) { return oneMachine{access}, nil }
	return gpudev.Provider(provider.NewHandle("tunnel", open)), nil
}

// oneMachine is a driver whose machine is always there.
type oneMachine struct{ access provider.Access }

func (oneMachine) Traits() provider.Traits {
	return provider.Traits{Expiry: provider.ExpiryByProvider, Poll: func(time.Duration, bool) time.Duration { return time.Minute }}
}

func (oneMachine) Check(provider.Want) error { return nil }

func (oneMachine) Offers(context.Context) ([]provider.Offer, error) {
	return []provider.Offer{{GPU: "cpu"}}, nil
}

func (m oneMachine) Quote(ctx context.Context, _ provider.Want) ([]provider.Offer, error) {
	return m.Offers(ctx)
}

func (m oneMachine) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	return m.Get(ctx, provider.Ref{ID: req.ID})
}

func (oneMachine) Get(_ context.Context, ref provider.Ref) (provider.Machine, error) {
	return provider.Machine{ID: ref.ID, Status: provider.Active}, nil
}

func (oneMachine) List(context.Context, provider.Filter) ([]provider.Machine, error) { return nil, nil }

func (m oneMachine) Access(context.Context, provider.Ref) (provider.Access, error) {
	return m.access, nil
}

func (oneMachine) End(context.Context, provider.Ref) error { return nil }
